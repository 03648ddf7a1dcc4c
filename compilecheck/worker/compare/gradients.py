"""Watches what flows into and out of one compiled call during the program's own backward pass.

Nothing is differentiated that the program does not differentiate itself: a backward graph that the
user never compiles must not fail their check.
"""

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

from compilecheck.worker.compare.replay import Call, history
from compilecheck.worker.compare.results import GRADIENT, Results, is_output, zeros_for
from compilecheck.worker.compare.state_walk import Fact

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


def _inner(results: Results) -> set[str]:
    """The results from which other results were computed."""
    edges = _edges((path, each) for path, each in results.items() if not getattr(each, "is_leaf", True))
    behind = history([results[path] for path in edges.values()]) if len(edges) > 1 else ()
    return {edges[edge] for edge in behind if edge in edges}


def _has_lost_history(path: str, results: Results, eager: Results) -> bool:
    return is_output(path) and results[path].is_leaf and getattr(eager.get(path), "grad_fn", None) is not None


class GradientFlow:
    def __init__(self, call: Call) -> None:
        """Made before the call, which may give its arguments a new history."""
        self.call = call
        self.usable: set[int] = set()  # the nodes of its results that a backward pass can still enter
        self.cotangents: dict[str, torch.Tensor] = {}
        self.gradients: dict[str, torch.Tensor] = {}
        self._inputs = _edges(call.snapshot.originals.items())
        self._paths = list(self._inputs.values())
        self._first_node = torch.autograd._get_sequence_nr()
        self._views: list[tuple[torch.Tensor, int]] = []
        self._closed = True
        self.builds_graph = self._second_order = False
        self._cut_off: dict[str, Any] = {}  # weakly, the results that others come from in eager only
        self._facts: dict[str, Fact] = {}
        self._hooks: list[Any] = []

    def attach(self, results: Results, eager: Results, on_entry: Callable[[], None]) -> None:
        """`on_entry` is called when a backward pass enters the call."""
        inputs, self._inputs = self._inputs, {}  # hooks that held their own nodes would never be freed
        edges = {edge: path for edge, path in _edges(results.items()).items() if edge not in inputs}
        outputs = {edge: path for edge, path in edges.items() if self._is_new(edge[0])}
        # A result that has lost its history is a leaf, and the gradient that ends there should have gone on.
        for path in (path for path in edges.values() if _has_lost_history(path, results, eager)):
            self.usable.add(key := id(results[path]))
            arrive = functools.partial(_enter, weakref.ref(self), on_entry, key, 0, path)
            self._hooks.append(results[path].register_hook(lambda grad, arrive=arrive: arrive([grad])))
        for (node, index), path in outputs.items():
            self.usable.add(id(node))
            enter = functools.partial(_enter, weakref.ref(self), on_entry, id(node), index, path)
            self._hooks.append(node.register_prehook(enter))
            if results[path]._is_view():
                self._views.append((results[path].detach(), results[path]._version))
        self._cut_off = {path: weakref.ref(results[path]) for path in _inner(eager) & set(outputs.values())}
        pending, seen = [node for node, _ in outputs], set()
        while pending:
            node = pending.pop()
            if node in seen:
                continue
            seen.add(node)
            routes = [(inputs.get(edge), outputs.get(edge)) for edge in node.next_functions]
            if any(any(route) for route in routes):
                self._hooks.append(node.register_hook(functools.partial(_leave, weakref.ref(self), routes)))
            for edge in node.next_functions:
                self._cut_off.pop(outputs.get(edge, ""), None)
                if edge[0] is None or edge in inputs or hasattr(edge[0], "variable"):
                    continue
                if self._is_new(edge[0]):
                    pending.append(edge[0])
                else:
                    self._closed = False

    def detach(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _is_new(self, node: Any) -> bool:
        return not hasattr(node, "variable") and node._sequence_nr() >= self._first_node

    def before_pass(self) -> None:
        self._facts = self.call.facts()

    @property
    def blind_spot(self) -> str | None:
        """The gradients that pass the hooks by, if any do."""
        if self._second_order:
            return "gradients of gradients"
        if not self._closed or any(view._version != version for view, version in self._views):
            return "gradients that flow through a view of an input or output"
        return None

    def watched_in_vain(self) -> list[str]:
        """The results whose gradient the program asks for, and gets only in part."""
        alive = {path: reference() for path, reference in self._cut_off.items()}
        return [
            path for path, each in alive.items() if each is not None and (each.retains_grad or each._backward_hooks)
        ]

    def cut_off_among(self, tensors: Sequence[Any]) -> list[str]:
        """Those that are results from which other results come in eager mode only."""
        return [path for path, reference in self._cut_off.items() if any(reference() is each for each in tensors)]

    def take(self, partial: bool) -> tuple[dict[str, torch.Tensor], Results]:
        """What went in and what came out. A `partial` pass asks for some gradients only."""
        cotangents, gradients = self.cotangents, Results(self.gradients)
        self.cotangents, self.gradients, self._second_order = {}, {}, self.builds_graph
        if not partial:
            gradients.absent = {GRADIENT + path for path in self._paths} - set(gradients)
            for path in self._paths:
                if GRADIENT + path in gradients.absent:
                    gradients[GRADIENT + path] = zeros_for(self.call.snapshot.originals[path])
            # Much else runs in a pass, so only Python state that stayed as it was says something: a hook did not run.
            gradients.facts = {path: fact for path, fact in self.call.facts().items() if self._facts.get(path) == fact}
        return cotangents, gradients


# The hooks hold their flow weakly: a loss that the program keeps must not keep a copy of the whole model.
def _enter(
    weak: "weakref.ref[GradientFlow]", on_entry: Callable[[], None], node: int, index: int, path: str, grads: Any
) -> None:
    if flow := weak():
        on_entry()
        flow.builds_graph |= torch.is_grad_enabled()
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            flow.usable.discard(node)
        _accumulate(flow.cotangents, path, grads[index])


def _leave(weak: "weakref.ref[GradientFlow]", routes: list[tuple[str | None, str | None]], grads: Any, _: Any) -> None:
    if flow := weak():
        for (to_input, to_output), grad in zip(routes, grads):
            if to_input:
                _accumulate(flow.gradients, GRADIENT + to_input, grad)
            if to_output:  # an output that the call itself goes on to use: the replay adds this share
                _accumulate(flow.cotangents, to_output, grad, sign=-1)
