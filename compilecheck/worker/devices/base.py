"""What a trial needs from its device."""

import abc
import ast
import contextlib
from typing import Any

from compilecheck.protocol.jobs import Job
from compilecheck.worker.patches import Patches


class Device(abc.ABC):
    tensors_on = "cpu"  # what a scenario's `device` argument receives
    call_is_on_cpu = False  # the latest call works on CPU tensors although the program names CUDA

    def prepare(self, patches: Patches) -> None:
        """Runs once for each worker, before Dynamo is imported."""

    @abc.abstractmethod
    def warm_up(self) -> None:
        """Fill torch's lazy tables in a parent that will be forked.

        No backward pass, no tensor large enough to start OpenMP's threads, and no CUDA call: a forked child
        survives none of them.
        """

    @abc.abstractmethod
    def enter(self, patches: Patches, job: Job) -> None:
        """Runs in the trial, before the program."""

    def rewrite(self, tree: ast.Module) -> ast.Module:
        """The user's source, as it has to run on this device."""
        return tree

    def watching_call(self) -> contextlib.AbstractContextManager[Any]:
        """Surrounds the eager run of a call."""
        return contextlib.nullcontext()

    @property
    def gives_values(self) -> bool:
        """Whether the results of the latest call came from the compiler's kernels."""
        return True

    def guard_memory(self, on: bool) -> None:
        """Whether the kernels that run next are worth the cost of watching their writes."""

    def settle(self) -> None:
        """Make a kernel's faults show now, and not in whatever runs next."""

    def leave(self) -> None:
        """Runs after the program has ended well."""
