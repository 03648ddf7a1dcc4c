"""Finds the line behind a backward pass that fails because a compiled graph is a single step of autograd."""

import re
import traceback
from collections.abc import Sequence
from typing import Any

import torch

from compilecheck.protocol.faults import UNUSED_IN_GRAPH, Blame
from compilecheck.protocol.outcomes import UserLine
from compilecheck.worker import channel
from compilecheck.worker.compare.replay import history
from compilecheck.worker.hooks.skipped_code import never_compile
from compilecheck.worker.locate.runs import GraphRun, Runs
from compilecheck.worker.patches import Patches

_TWICE = (
    "This line asks for gradients that can be differentiated again, which compiled code does not give. "
    "Call the uncompiled model for this pass."
)
_NAMED_OUTPUT = re.compile(r"forward output at index (\d+)")
_KEPT = (
    "This line keeps the autograd graph, but the compiled backward pass writes over what it has saved. "
    "Set torch._functorch.config.donated_buffer = False."
)


def install(patches: Patches, runs: Runs) -> None:
    run_backward, passes = torch.autograd._engine_run_backward, _Passes(runs)

    def observed(roots: Any, gradients: Any, keeps_graph: bool, builds_graph: bool, *args: Any, **kwargs: Any) -> Any:
        if builds_graph:
            passes.builds_graph(roots)
        try:
            return run_backward(roots, gradients, keeps_graph, builds_graph, *args, **kwargs)
        except RuntimeError as error:
            passes.raised(error, args[0] if args else kwargs.get("inputs", ()), builds_graph)
            raise

    never_compile(observed, what_it_calls=False)
    never_compile(_Passes.builds_graph)
    never_compile(_Passes.raised)
    patches.set(torch.autograd, "_engine_run_backward", observed)


class _Passes:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._building: set[UserLine | None] = set()  # the lines that build a graph of compiled code's gradients

    def builds_graph(self, roots: Sequence[Any]) -> None:
        tensors = [each for each in roots if isinstance(each, torch.Tensor)]
        nodes = [*(each.grad_fn for each in tensors), *(node for node, _ in history(tensors))]
        if any(type(node).__name__ == "CompiledFunctionBackward" for node in nodes):
            self._building.add(channel.users_line())

    def raised(self, error: RuntimeError, wanted: Sequence[Any], builds_graph: bool) -> None:
        cause: str | None = None
        lines: set[UserLine | None] = set()
        if "double backward" in str(error):
            cause, lines = _TWICE, self._building
        elif "donated buffers" in str(error):
            cause, lines = _TWICE if builds_graph else _KEPT, {channel.users_line()}
        elif UNUSED_IN_GRAPH in str(error):
            lines = {run.scope.origin(node).line for run in self._runs.kept for node in _intermediates(run, wanted)}
        elif named := _NAMED_OUTPUT.search(str(error)):
            runs = [run for run in self._runs.kept if _was_differentiated(run, error)]
            lines = {run.scope.origin(run.graph.nodes[-1].args[0][int(named[1])]).line for run in runs}
        if len(lines) == 1:  # of several, any may be innocent
            channel.send(Blame(None, cause, *lines))


def _was_differentiated(run: GraphRun, error: RuntimeError) -> bool:
    """Whether the error comes from this run's step of autograd."""
    steps = (frame.f_locals.get("ctx") for frame, _ in traceback.walk_tb(error.__traceback__))
    numbers = (each._sequence_nr() for each in steps if isinstance(each, torch.autograd.function.BackwardCFunction))
    return any(number in run.autograd_nodes for number in numbers)


def _intermediates(run: GraphRun, wanted: Sequence[Any]) -> list[Any]:
    """The nodes whose values are among the `wanted` tensors, and from which the graph computes more."""
    returned = [(node, result()) for node, result in run.results]
    return [node for node, result in returned if len(node.users) > 1 and any(result is each for each in wanted)]
