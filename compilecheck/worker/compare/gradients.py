"""Watches what flows into and out of one compiled call during the program's own backward pass.

Nothing is differentiated that the program does not differentiate itself: a backward graph that the
user never compiles must not fail their check.
"""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

from compilecheck.worker.compare.replay import GRADIENT, Call, Results

Edge = tuple[Any, int]  # an autograd node, and which of its inputs


def _edges(tensors: Iterable[tuple[str, Any]]) -> dict[Edge, str]:
    found: dict[Edge, str] = {}
    for path, tensor in tensors:
        if isinstance(tensor, torch.Tensor) and tensor.requires_grad:
            edge = get_gradient_edge(tensor)
            found.setdefault((edge.node, edge.output_nr), path)
    return found


def _accumulate(table: dict[str, torch.Tensor], path: str, grad: torch.Tensor | None, sign: int = 1) -> None:
    if grad is not None:
        grad = grad.detach() * sign  # a copy: autograd reuses its buffers
        table[path] = table[path] + grad if path in table else grad


class Tap:
    def __init__(self, call: Call, reached: list["Tap"]) -> None:
        """Made before the call, which may give its arguments a new history. Joins `reached` when backward enters it."""
        self.call, self._reached = call, reached
        self.cotangents: dict[str, torch.Tensor] = {}
        self.gradients: dict[str, torch.Tensor] = {}
        self._inputs = _edges(call.snapshot.originals.items())
        self._paths = list(self._inputs.values())
        self._first_node = torch.autograd._get_sequence_nr()
        self._views: list[tuple[torch.Tensor, int]] = []
        self._closed = True

    def attach(self, results: Results) -> None:
        inputs, self._inputs = self._inputs, {}  # hooks that held their own nodes would never be freed
        outputs = {
            edge: path for edge, path in _edges(results.items()).items() if edge not in inputs and self._is_new(edge[0])
        }
        for (node, index), path in outputs.items():
            node.register_prehook(functools.partial(self._enter, index, path))
            if results[path]._is_view():
                self._views.append((results[path].detach(), results[path]._version))
        pending, seen = [node for node, _ in outputs], set()
        while pending:
            node = pending.pop()
            if node in seen:
                continue
            seen.add(node)
            routes = [(inputs.get(edge), outputs.get(edge)) for edge in node.next_functions]
            if any(any(route) for route in routes):
                node.register_hook(functools.partial(self._leave, routes))
            for edge in node.next_functions:
                if edge[0] is None or edge in inputs or hasattr(edge[0], "variable"):
                    continue
                if self._is_new(edge[0]):
                    pending.append(edge[0])
                else:
                    self._closed = False

    def _is_new(self, node: Any) -> bool:
        return not hasattr(node, "variable") and node._sequence_nr() >= self._first_node

    def _enter(self, index: int, path: str, grads: tuple[Any, ...]) -> None:
        if self not in self._reached:
            self._reached.append(self)
        _accumulate(self.cotangents, path, grads[index])

    def _leave(self, routes: list[tuple[str | None, str | None]], grads: tuple[Any, ...], _: Any) -> None:
        for (to_input, to_output), grad in zip(routes, grads):
            if to_input:
                _accumulate(self.gradients, GRADIENT + to_input, grad)
            if to_output:  # an output that the call itself goes on to use: the replay adds this share
                _accumulate(self.cotangents, to_output, grad, sign=-1)

    @property
    def sees_everything(self) -> bool:
        """False when gradients can pass the hooks by, through the base of a view."""
        return self._closed and all(view._version == version for view, version in self._views)

    def take(self, partial: bool) -> tuple[dict[str, torch.Tensor], Results]:
        """What went in and what came out. A `partial` pass asks for some gradients only."""
        cotangents, gradients = self.cotangents, self.gradients
        self.cotangents, self.gradients = {}, {}
        for path in [] if partial else self._paths:
            gradients.setdefault(GRADIENT + path, torch.zeros_like(self.call.snapshot.originals[path]))
        return cotangents, gradients
