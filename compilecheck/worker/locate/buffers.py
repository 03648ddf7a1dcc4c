"""Holds the buffers of one run of Inductor's code against eager's values, to find the nodes worth a closer look.

Nothing here is a verdict. A buffer may be matched to the wrong node, so every suspect is compiled again alone.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from compilecheck.worker.locate import kernels, pieces
from compilecheck.worker.locate.runs import Run, copies

_SUSPICIOUS = {torch.float64: 1e-9, torch.float32: 2e-4, torch.float16: 0.02, torch.bfloat16: 0.1}
_SAMPLE = 4096


def is_off(got: Any, expected: Any) -> bool:
    """Whether two values differ by more than rounding is likely to explain."""
    mine, eagers = pytree.tree_leaves(got), pytree.tree_leaves(expected)
    return any(_is_off(a, b) for a, b in zip(mine, eagers) if torch.is_tensor(a) and torch.is_tensor(b))


def _is_off(got: torch.Tensor, expected: torch.Tensor) -> bool:
    if (got.shape, got.dtype, got.device) != (expected.shape, expected.dtype, expected.device):
        return True
    if not (got.is_floating_point() or got.is_complex()):
        return not torch.equal(got, expected)
    limit = _SUSPICIOUS.get(got.dtype.to_real(), 0.25)
    if got.element_size() < 4:
        got, expected = got.float(), expected.float()
    floor = limit * _typical(expected) + torch.finfo(got.dtype).tiny
    return not torch.allclose(got, expected, limit, floor, equal_nan=True)


def _typical(tensor: torch.Tensor) -> float:
    sizes = tensor.detach().flatten()[:: 1 + 2 * (tensor.numel() // _SAMPLE)]
    sizes = (sizes.float() if sizes.element_size() < 4 else sizes).abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    return float(sizes.median()) if sizes.numel() else 0.0


def _relative_error(got: torch.Tensor, expected: torch.Tensor) -> float:
    got, expected = got.double().nan_to_num(0, 0, 0), expected.double().nan_to_num(0, 0, 0)
    error = float((got - expected).norm() / expected.norm())
    return error if math.isfinite(error) else float(not torch.equal(got, expected))


@dataclass
class Region:
    """The nodes between a value that went wrong and the values before it that were seen."""

    nodes: list[Any]
    kernel: str | None
    faint: bool  # its error is tiny beside its inputs, as when the terms of a sum cancel


class Comparison:
    def __init__(self, run: Run) -> None:
        self._run, self._nodes = run, run.graph.nodes
        self._seen: dict[Any, torch.Tensor] = {}
        self._kernels: dict[Any, str | None] = {}
        with torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
            self._outputs = self._run_kernels()
        # Which random numbers were drawn is nobody's fault, so eager goes on with the compiled code's.
        self.values = pieces.evaluate(run, lambda node, own: self._take(node, own) if pieces.is_random(node) else own)
        for node in [node for node in self._seen if node not in self._outputs]:
            if not self._fits(node, self.values.get(node)):
                del self._seen[node]
        self._wrong = {node for node, got in self._seen.items() if is_off(got, self.values[node])}

    def _run_kernels(self) -> list[Any]:
        graph, by_name = self._run.graph, {node.name: node for node in self._nodes}

        def keep(launch: kernels.Launch, variables: dict[str, Any]) -> None:
            for buffer in launch.buffers:
                node, value = by_name.get(graph.holds.get(buffer, "")), variables.get(buffer)
                if node is not None and isinstance(value, torch.Tensor):
                    self._seen[node], self._kernels[node] = value.clone(), launch.kernel

        with self._run.as_it_ran(), kernels.following(graph, lambda _: None, keep):
            results = graph.wrapper.call(copies(self._run.inputs or []))
        returned = zip(pytree.tree_leaves(self._nodes[-1].args[0]), results)
        outputs = {node: got for node, got in returned if isinstance(node, torch.fx.Node) and torch.is_tensor(got)}
        self._seen |= outputs
        changed = [node.args[1] for node in self._nodes if node.target is torch.ops.aten.copy_.default]
        return [*outputs, *changed]

    def _fits(self, node: Any, own: Any) -> bool:
        got = self._seen.get(node)
        return got is not None and torch.is_tensor(own) and (got.shape, got.dtype) == (own.shape, own.dtype)

    def _take(self, node: Any, own: Any) -> Any:
        if not self._fits(node, own):
            return own
        # Later nodes may view it, which needs eager's layout. A broadcast has none to write to.
        return (
            self._seen[node]
            if 0 in own.stride()
            else own.new_empty_strided(own.shape, own.stride()).copy_(self._seen[node])
        )

    @property
    def has_wrong_output(self) -> bool:
        return not self._wrong.isdisjoint(self._outputs)

    def layers(self) -> Iterator[tuple[Any, float]]:
        """The error of each value that bears on a result, in the order of the graph."""
        believed = self._reaching_a_wrong_output() | (self._seen.keys() - self._wrong)
        for node in self._nodes:
            if node in believed and self._fits(node, own := self.values[node]) and own.is_floating_point():
                yield node, _relative_error(self._seen[node], own)

    def regions(self) -> list[Region]:
        """Where an error arises that was not in the inputs already, and goes on to a wrong output."""
        relevant, arising = self._reaching_a_wrong_output(), {}

        def compare_and_take(node: Any, own: Any) -> Any:
            if node not in relevant or node not in self._seen:
                return own
            if is_off(self._seen[node], own):
                arising[node] = own
            return self._take(node, own)

        if relevant:
            pieces.evaluate(self._run, compare_and_take)
        return [self._region(node, own) for node, own in arising.items()]

    def _region(self, wrong: Any, own: Any) -> Region:
        nodes, got, faint = self._before(wrong), self._seen[wrong], False
        if self._fits(wrong, own) and got.dtype in _SUSPICIOUS:
            inputs = [self.values[each] for node in nodes for each in node.all_input_nodes]
            sizes = [_typical(each) for each in inputs if torch.is_tensor(each) and each.is_floating_point()]
            faint = float((got - own).abs().max()) <= _SUSPICIOUS[got.dtype] * max(sizes, default=0)
        return Region(nodes, self._kernel_of(wrong), faint)

    def _reaching_a_wrong_output(self) -> set[Any]:
        return self._ancestors(self._outputs, lambda node: node in self._wrong or node not in self._seen)

    def _before(self, wrong: Any) -> list[Any]:
        found = self._ancestors([wrong], lambda node: node is wrong or node not in self._seen)
        return pieces.operations([node for node in self._nodes if node in found])

    def _kernel_of(self, node: Any) -> str | None:
        while node not in self._kernels and node.all_input_nodes and pieces.is_view(node):
            node = node.all_input_nodes[0]
        return self._kernels.get(node)

    @staticmethod
    def _ancestors(nodes: list[Any], passable: Any) -> set[Any]:
        found, pending = set(), list(nodes)
        while pending:
            if (node := pending.pop()) not in found and passable(node):
                found.add(node)
                pending += node.all_input_nodes
        return found
