"""The first line at which Dynamo's graph parts from the program's Python, or from the graph that Inductor was given.

Both sides run in eager mode, so this needs no compile, and finds faults that a second compile would not repeat.
"""

import math
import sys
from collections import defaultdict
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from compilecheck.protocol.faults import Blame
from compilecheck.worker.compare.kernels.recorder import tensors_in
from compilecheck.worker.compare.replay import Call
from compilecheck.worker.locate import origins, pieces
from compilecheck.worker.locate.runs import GraphRun

_SAMPLE = 4096
_SUDDEN = 30  # a node's error is its own only if it is so many times that of its inputs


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
        self.note((args, kwargs))
        return self.note(op(*args, **(kwargs or {})))

    def note(self, values: Any) -> Any:
        for each in filter(_holds_values, tensors_in(values)):
            self._seen[each.shape, each.dtype].add(_sums(each))
        return values

    def distance(self, tensor: torch.Tensor) -> float:
        """To the closest one, in units of what rounding may explain."""
        own, rounding = _sums(tensor), 0.05 if tensor.element_size() < 4 else 1e-3
        closest = min((math.dist(own, other) for other in self._seen[tensor.shape, tensor.dtype]), default=math.inf)
        return closest / max(rounding * own[0], sys.float_info.min)


def blame(call: Call, runs: list[GraphRun]) -> Blame | None:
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


def lowered_otherwise(lowered: GraphRun) -> Any:
    """The node of Dynamo's graph for which this forward graph of Inductor's has another value, if there is one."""
    run = lowered.parent
    if run is None or run.inputs is None or any(map(pieces.is_random, lowered.graph.nodes)):
        return None
    known = _Values()
    values = pieces.evaluate(lowered, lambda _, value: known.note(value))
    known.note([values[node] for node in lowered.graph.nodes if node.op in ("placeholder", "get_attr")])
    if not (node := _first_stranger(run, known)):
        return None
    # A right value is missing too if a pass has merged its line into another.
    return node if origins.on_the_lines_of([node], lowered.graph.nodes) else None


def _first_stranger(run: GraphRun, known: _Values) -> Any:
    """It gives a value that the other side never has, and so does every node from there to a result."""
    distances: dict[Any, float] = defaultdict(float)

    def note(node: Any, value: Any) -> Any:
        if "empty" not in pieces.operator_of(node):
            distances[node] = max(map(known.distance, filter(_holds_values, tensors_in(value))), default=0)
        return value

    pieces.evaluate(run, note)
    chain = {run.graph.nodes[-1]}
    for node in reversed(run.graph.nodes):
        if distances[node] > 1 and not chain.isdisjoint(node.users):
            chain.add(node)
    first = next((node for node in run.graph.nodes[:-1] if node in chain), None)
    is_its_own = first and all(distances[first] >= _SUDDEN * distances[each] for each in first.all_input_nodes)
    return first if is_its_own else None
