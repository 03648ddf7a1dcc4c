"""Holds the buffers of one run of Inductor's code against eager's values, to find the nodes worth a closer look.

A buffer may be matched to the wrong node. So a suspect is compiled again alone, or must explain the wrong results.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from compilecheck.worker.compare.rules import Tolerance
from compilecheck.worker.locate import kernels, pieces
from compilecheck.worker.locate.pieces import is_given, writes_back
from compilecheck.worker.locate.rerun import Rerun
from compilecheck.worker.locate.runs import GraphRun

_SUSPICIOUS = {torch.float64: 1e-9, torch.float32: 2e-4, torch.float16: 0.02, torch.bfloat16: 0.1}
_SAMPLE = 4096
_MOST_PINNED = 32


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
class Stretch:
    """The nodes between a value that went wrong and the values before it that were seen."""

    wrong: Any
    nodes: list[Any]
    kernel: str | None
    faint: bool  # its error is tiny beside its inputs, as when the terms of a sum cancel


class BufferComparison:
    def __init__(self, run: GraphRun, tolerance: Tolerance) -> None:
        self._run, self._nodes, self._tolerance = run, run.graph.nodes, tolerance
        self._seen: dict[Any, torch.Tensor] = {}
        self._kernels: dict[Any, str | None] = {}
        self._outputs = self._run_kernels()
        self.values = self._rerun.values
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

        self._rerun = Rerun(self._run, keep)
        returned = zip(pytree.tree_leaves(self._nodes[-1].args[0]), self._rerun.outputs)
        outputs = {node: got for node, got in returned if isinstance(node, torch.fx.Node) and torch.is_tensor(got)}
        outputs |= self._rerun.sent
        written = self._rerun.written
        outputs |= {node: written[node.args[0]] for node in filter(writes_back, self._nodes) if node.args[0] in written}
        self._seen |= outputs
        return list(outputs)

    def _fits(self, node: Any, own: Any) -> bool:
        got = self._seen.get(node)
        return got is not None and torch.is_tensor(own) and (got.shape, got.dtype) == (own.shape, own.dtype)

    def _take(self, node: Any, own: Any) -> Any:
        if not torch.is_tensor(own) or own.shape != self._seen[node].shape:
            return own
        if writes_back(node):
            return own.copy_(self._seen[node])
        # Later nodes may view it, which needs eager's layout. A broadcast has none to write to.
        return (
            self._seen[node].to(own.dtype)
            if 0 in own.stride()
            else own.new_empty_strided(own.shape, own.stride()).copy_(self._seen[node])
        )

    def layers(self) -> Iterator[tuple[Any, float]]:
        """The error of each value that bears on a result, in the order of the graph."""
        believed = self._reaching_a_wrong_output() | (self._seen.keys() - self._wrong)
        for node in self._nodes:
            if node in believed and self._fits(node, own := self.values[node]) and own.is_floating_point():
                yield node, _relative_error(self._seen[node], own)

    def regions(self) -> list[Stretch]:
        """Where an error arises that was not in the inputs already, and goes on to a wrong output."""
        relevant, arising = self._reaching_a_wrong_output(), {}

        def compare_and_take(node: Any, own: Any) -> Any:
            if node not in relevant or node not in self._seen:
                return own
            if is_off(self._seen[node], own):
                arising[node] = own
            return self._take(node, own)

        if relevant:
            self._rerun.run_twin(compare_and_take)
        regions = [self._region(node, own) for node, own in arising.items()]
        return [region for region in regions if region.nodes]

    def decisive(self, regions: list[Stretch]) -> Stretch | None:
        """The first whose error the wrong results need: with the kernels' own values there, the twin agrees."""
        needed = regions[:_MOST_PINNED]
        if self.is_wrong(needed):
            return None
        for region in needed[::-1]:
            if not self.is_wrong(others := [each for each in needed if each is not region]):
                needed = others
        return needed[0] if needed else None

    def is_wrong(self, excused: Sequence[Stretch] = ()) -> bool:
        """By the rules of every verdict. Where an error is `excused`, the twin goes on with the kernels' value."""
        taken = {region.wrong for region in excused}
        return self._rerun.is_wrong(self._tolerance, lambda node, own: self._take(node, own) if node in taken else own)

    def as_laid_out(self) -> dict[Any, Any] | None:
        """Eager's values with the strides of the buffers, if any of those differ."""
        moved = {
            node: torch.empty_like(got).copy_(own)
            for node, got in self._seen.items()
            if self._fits(node, own := self.values[node]) and got.stride() != own.stride()
        }
        return self.values | moved if moved else None

    def _region(self, wrong: Any, own: Any) -> Stretch:
        nodes, got, faint = self._before(wrong), self._seen[wrong], False
        if self._fits(wrong, own) and got.dtype in _SUSPICIOUS:
            inputs = [self.values[each] for node in nodes for each in node.all_input_nodes]
            sizes = [_typical(each) for each in inputs if torch.is_tensor(each) and each.is_floating_point()]
            faint = float((got - own).abs().max()) <= _SUSPICIOUS[got.dtype] * max(sizes, default=0)
        return Stretch(wrong, nodes, self._kernel_of(wrong), faint)

    def _reaching_a_wrong_output(self) -> set[Any]:
        return self._ancestors(self._outputs, lambda node: node in self._wrong or node not in self._seen)

    def _before(self, wrong: Any) -> list[Any]:
        found = self._ancestors([wrong], lambda node: (node is wrong or node not in self._seen) and not is_given(node))
        nodes = pieces.operations([node for node in self._nodes if node in found])
        return [node for node in nodes if not writes_back(node)] or nodes  # a piece makes that copy by itself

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
