"""Judges the random numbers of Inductor's kernels themselves, which a twin only repeats."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from compilecheck.protocol.outcomes import Discrepancy
from compilecheck.worker.compare import generators
from compilecheck.worker.compare.draws import Draw
from compilecheck.worker.compare.kernels import operators
from compilecheck.worker.compare.kernels.recorder import KernelRun
from compilecheck.worker.hooks.graph_runs import Graph

_SEED_BYTES = 8  # a GPU's generator has a seed, and then an offset


class WrongNumbers(NamedTuple):
    discrepancy: Discrepancy
    node: str  # the one that draws them


def out_of_range(graph: Graph, outputs: Sequence[Any]) -> WrongNumbers | None:
    """`rand` never gives 1, but a number just below it may be rounded up on its way to half precision."""
    for at, (node, value) in enumerate(zip(graph.nodes[-1].args[0], outputs)):
        if not isinstance(value, torch.Tensor) or not (graph.visible is None or at in graph.visible):
            continue
        if value.is_floating_point() and _drawing(node) and (count := int((value >= 1).sum())):
            detail = f"rand gives 1.0 in {count} of {value.numel()} elements, which it never does in eager"
            return WrongNumbers(Discrepancy("output", "values", detail), _drawing(node).name)
    return None


def _drawing(node: Any) -> Any:
    """The `rand` whose numbers the node shows, if any. In `torch.rand(n).half()`, eager rounds up to 1 too."""
    node = operators.viewed(node)
    is_own_cast = operators.is_cast(node) and "_to_copy" not in str(node.meta.get("original_aten"))
    if is_own_cast or operators.name(node) == "clone":
        return _drawing(node.args[0])
    return node if operators.name(node) == "inductor_random" and node.args[2] == "rand" else None


def seeds_of(draws: Sequence[Draw]) -> dict[str, int]:
    return {draw.node: draw.stream.seed for draw in draws if draw.stream}


def drawn_anew(forward_seeds: dict[str, int], draws: Sequence[Draw]) -> WrongNumbers | None:
    """A node that backward computes again has its name from the forward graph, and must have its seed too."""
    for node, seed in seeds_of(draws).items():
        if forward_seeds.get(node, seed) != seed:
            detail = "the backward pass draws new random numbers where it needs those of the forward pass"
            return WrongNumbers(Discrepancy("gradient", "values", f"{detail}, so that dropout uses another mask"), node)
    return None


def states_in_replay(first: KernelRun, before: generators.State) -> list[tuple[str, generators.State]]:
    """A CUDA graph calls no operator that could be recorded. Each draws as far ahead as it did in the first run."""

    def ahead(now: bytes, start: bytes, then: bytes) -> bytes:
        offsets = [int.from_bytes(each[_SEED_BYTES:], "little") for each in (now, start, then)]
        return now[:_SEED_BYTES] + (offsets[0] + offsets[2] - offsets[1]).to_bytes(len(now) - _SEED_BYTES, "little")

    return [(name, (before[0], *map(ahead, before[1:], first.before[1:], state[1:]))) for name, state in first.states]
