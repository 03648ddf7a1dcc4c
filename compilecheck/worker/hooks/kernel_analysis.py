"""Watches torch work out which of its arguments a Triton kernel writes to."""

import functools
from collections.abc import Callable
from typing import Any

from compilecheck.protocol.events import UnanalysedKernel
from compilecheck.protocol.probes import KernelWrites
from compilecheck.worker import channel
from compilecheck.worker.hooks import kernel_stores
from compilecheck.worker.patches import Patches


def report_failures(patches: Patches) -> None:
    """After one, torch takes all inputs for mutated, and only logs that."""
    from torch._higher_order_ops import triton_kernel_wrap as module

    analyse = "analyze_kernel_access" if hasattr(module, "analyze_kernel_access") else "analyze_kernel_mutations"
    for name in ("generate_ttir", "ttir_to_functions", analyse):
        patches.set(module, name, _Step(getattr(module, name)))


def report_writes(patches: Patches) -> None:
    from torch._higher_order_ops import triton_kernel_wrap as wrap

    name = "identify_accessed_tensors" if hasattr(wrap, "identify_accessed_tensors") else "identify_mutated_tensors"
    analyse = getattr(wrap, name)

    def recorded(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        found = analyse(kernel, *args, **kwargs)
        believed = found if isinstance(found, list) else [dep.name for dep in found.read_writes.writes]
        function = kernel_stores.unwrap(kernel)
        channel.send(KernelWrites(function.__name__, list(believed), kernel_stores.stored_arguments(function)))
        return found

    patches.set(wrap, name, recorded)


class _Step:
    """torch also uses the attributes of these functions, to reset what they remember."""

    def __init__(self, step: Callable[..., Any]) -> None:
        functools.update_wrapper(self, step, updated=())
        self._step = step

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._step(*args, **kwargs)
        except Exception:
            channel.send(UnanalysedKernel())
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self._step, name)
