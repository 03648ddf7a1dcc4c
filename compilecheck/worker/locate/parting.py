"""For a fault of Dynamo's: the first line at which its graph, run in eager mode, parts from the program's Python."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from compilecheck.protocol.faults import Blame
from compilecheck.worker.compare.kernels.recorder import tensors_in
from compilecheck.worker.compare.replay import Call
from compilecheck.worker.locate import pieces
from compilecheck.worker.locate.runs import Run

_SAMPLE = 4096


def _holds_values(tensor: torch.Tensor) -> bool:
    """Forward-mode autograd works out its shapes on tensors that hold none."""
    return not (tensor.is_meta or tensor._is_zerotensor())


def _sums(tensor: torch.Tensor) -> tuple[float, float]:
    """The size of a sample, and a sum of it that depends on its order."""
    values = tensor.detach().flatten()[:: 1 + 2 * (tensor.numel() // _SAMPLE)]
    values = (values.abs() if values.is_complex() else values).cpu().double().nan_to_num(1e3, 2e3, -2e3)
    return float(values.norm()), float(values @ torch.arange(len(values), device="cpu").double().cos())


class _Values(TorchDispatchMode):
    """Remembers roughly every tensor that an operator takes or gives."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[Any, set[tuple[float, float]]] = defaultdict(set)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._note((args, kwargs))
        return self._note(op(*args, **(kwargs or {})))

    def _note(self, values: Any) -> Any:
        for each in filter(_holds_values, tensors_in(values)):
            self._seen[each.shape, each.dtype].add(_sums(each))
        return values

    def has(self, tensor: torch.Tensor) -> bool:
        own, rounding = _sums(tensor), 0.05 if tensor.element_size() < 4 else 1e-3
        return any(math.dist(own, other) <= rounding * own[0] for other in self._seen[tensor.shape, tensor.dtype])


def blame(call: Call, runs: list[Run]) -> Blame | None:
    """The line must give a value that the Python never has, and so must every line from there to a result."""
    if call.is_random:
        return None
    with torch.compiler.set_stance("force_eager"):
        call.replay(call.function, None, pythons := _Values())
    for run in (each for each in runs if each.graph.backend is not None and each.inputs is not None):
        if node := _first_stranger(run, pythons):
            line = run.scope.origin(node).line
            cause = "Dynamo's graph parts from the Python at this line, before any backend has compiled it."
            return Blame(None, cause, line) if line else None
    return None


def _first_stranger(run: Run, pythons: _Values) -> Any:
    strangers = set()

    def note(node: Any, value: Any) -> Any:
        is_unwritten = "empty" in pieces.operator_of(node)
        if not is_unwritten and not all(map(pythons.has, filter(_holds_values, tensors_in(value)))):
            strangers.add(node)
        return value

    pieces.evaluate(run, note)
    chain = {run.graph.nodes[-1]}
    for node in reversed(run.graph.nodes):
        if node in strangers and not chain.isdisjoint(node.users):
            chain.add(node)
    return next((node for node in run.graph.nodes[:-1] if node in chain), None)
