"""Gives an eager replay the random numbers that the compiled code drew.

Compiled code draws other numbers than eager mode from the same seed. The kernels' level finds out which, and here
each random operator of a replay gets them in turn.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from compilecheck.worker.compare import generators, samples
from compilecheck.worker.compare.philox import NodeNumbers
from compilecheck.worker.compare.surroundings import CannotReplay

aten = torch.ops.aten
_SAMPLE = 1 << 16
_RARE = 3.3  # two samples of one distribution are further apart, in units of their noise, once in a billion times


@dataclass(frozen=True)
class Draw:
    """One use of random numbers: by a generated kernel from a `stream`, or by a library call in some `state`."""

    operator: str
    node: str
    stream: NodeNumbers | None = None
    state: generators.State = ()
    shape: tuple[int, ...] = ()  # in which the stream's numbers are laid out


@dataclass(frozen=True)
class GraphDraws:
    """Those of one run of a graph, in the graph's order, with the generators' states around it."""

    before: generators.State
    after: generators.State
    draws: Sequence[Draw]
    are_confirmed: bool = False  # the graph's twin, given such numbers, agrees with its kernels

    def without_states(self) -> "GraphDraws":
        """The library calls then draw other numbers, and the kernels the same."""
        return replace(self, draws=[replace(each, state=()) for each in self.draws])


class OtherDraws(CannotReplay):
    def __init__(self) -> None:
        super().__init__("eager mode asks for other random numbers than the compiled code drew")


def name_of(op: Any) -> str:
    """The same for an operator and for its forms that write to an argument."""
    return op.__name__.partition(".")[0].removesuffix("_out").rstrip("_")


def is_seeded(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())


class SameDraws(TorchDispatchMode):
    """Serves one replay. Operators that ran outside the graphs draw from the generators as usual."""

    supports_higher_order_operators = True

    def __init__(self, graphs: Sequence[GraphDraws], rounds: bool, judges: bool) -> None:
        """Unless it `rounds`, numbers stay in float32 as they do inside a kernel.

        One that `judges` holds their distribution against that of eager's own numbers.
        """
        super().__init__()
        self._graphs, self._rounds, self._judges = list(graphs), rounds, judges
        self._left: list[Draw] = []  # of the graph that is being served
        self._after: generators.State = ()
        # A checkpoint sets the generators back in order to draw the same numbers again.
        self._served: dict[Any, tuple[list[Draw], generators.State]] = {}
        self._taken: list[Draw] = []
        self._again: list[Draw] | None = None
        self._is_decomposing = False
        self.other_distribution: str | None = None
        # Each operator has asked for the very numbers that the kernels used in its place, in order and in shape.
        self.has_matched = all(graph.are_confirmed for graph in graphs)

    @property
    def is_used_up(self) -> bool:
        return not (self._graphs or self._left)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not is_seeded(op):
            return op(*args, **kwargs)
        if self._is_decomposing:
            return self._feed(op, args, kwargs)
        before = generators.state()
        own = op(*args, **kwargs)
        after = generators.state()
        if after == before:  # such as attention without dropout
            return own
        key = (before, op, tuple(_drawn(op, own).shape))
        if not (key in self._served or self._left or self._starts_graph(before)):
            return own
        eagers = _sorted_sample(_drawn(op, own)) if self._judges else None
        self._taken, self._again = [], list(self._served[key][0]) if key in self._served else None
        fed = self._feed(op, args, kwargs)
        if key not in self._served:
            self._served[key] = self._taken, after if self._left else self._after
            is_judged = eagers is not None and any(each.stream for each in self._taken)
            if is_judged and _differ(_sorted_sample(_drawn(op, fed)), eagers):
                self.other_distribution = f"the numbers that stand for {op} follow another distribution than in eager"
        generators.set_state(self._served[key][1])
        return fed

    def _starts_graph(self, state: generators.State) -> bool:
        if not self._graphs or self._graphs[0].before != state:
            return False
        graph = self._graphs.pop(0)
        self._left, self._after = list(graph.draws), graph.after
        return True

    @property
    def _waiting(self) -> list[Draw]:
        return self._left if self._again is None else self._again

    def _next(self, operator: str, count: int | None = None) -> Draw | None:
        for draw in self._waiting:
            if draw.operator == operator and (draw.stream and draw.stream.count) == count:
                self.has_matched &= not draw.stream or draw is next(each for each in self._waiting if each.stream)
                self._waiting.remove(draw)
                self._taken.append(draw)
                return draw
        return None

    def _feed(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        from torch._inductor.decomposition import select_decomp_table

        name = name_of(op)
        # On a CPU, some uses of bernoulli become kernels while others in the same graph are left to the library.
        stream = self._waiting[0].stream if self._waiting else None
        is_in_kernel = name == "bernoulli" and stream and stream.count == args[0].numel()
        if not is_in_kernel and (draw := self._next(name)):
            with generators.at(draw.state):
                return op(*args, **kwargs)
        if name in ("rand", "randn", "randint"):
            return self._numbers(name, op(*args, **kwargs))
        if op is aten.native_dropout.default:
            mask = self._uniform_like(args[0]) > args[1]
            return args[0] * mask * (1 / (1 - args[1])), mask
        if op is aten.bernoulli_.float:  # eager's dropout on a CPU
            numbers, share = self._uniform_like(args[0]), args[1] if args[1:] else 0.5
            cut = self._taken[-1].stream and self._taken[-1].stream.cut
            is_dropout = cut and cut.comparison == "gt"  # which keeps the large numbers
            return args[0].copy_(numbers > 1 - share if is_dropout else numbers < share)
        decomposed = self._decomposed(select_decomp_table().get(op), args, kwargs)
        if decomposed is NotImplemented:
            raise OtherDraws
        return decomposed

    def _decomposed(self, decomposition: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The compiler's own way from an operator to plain random numbers."""
        outer, self._is_decomposing = self._is_decomposing, True
        try:
            with self:
                return decomposition(*args, **kwargs) if decomposition else NotImplemented
        finally:
            self._is_decomposing = outer

    def _uniform_like(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._feed(aten.rand_like.default, (tensor,), {"dtype": torch.float32})

    def _numbers(self, kind: str, like: torch.Tensor) -> torch.Tensor:
        draw = self._next(kind, like.numel())
        if not (draw and draw.stream):
            raise OtherDraws
        self.has_matched &= draw.shape == like.shape
        values = draw.stream.values().view(like.shape)
        return values.to(like.dtype) if self._rounds or kind == "randint" else values


def _drawn(op: Any, result: Any) -> torch.Tensor:
    return result[1] if op is aten.native_dropout.default else pytree.tree_leaves(result)[0]


def _sorted_sample(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex() or tensor.is_nested or not tensor.numel():
        return torch.empty(0, device="cpu")
    flat = tensor.detach().reshape(1) if tensor.dim() == 0 else samples.evenly(tensor, _SAMPLE).of(tensor.detach())
    return flat.double().sort().values


def _differ(ours: torch.Tensor, theirs: Any) -> bool:
    """The test of Kolmogorov and Smirnov, with room for the coarse steps of half precision."""
    if not len(ours) or len(ours) != len(theirs):
        return False
    both = torch.cat([ours, theirs])
    gaps = torch.searchsorted(ours, both, right=True) - torch.searchsorted(theirs, both, right=True)
    return float(gaps.abs().max()) / len(ours) > _RARE * math.sqrt(2 / len(ours)) + 0.02
