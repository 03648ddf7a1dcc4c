"""The shapes that a set of failing sizes can have, and which of them fit what was seen."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from compilecheck.search import guesses
from compilecheck.search.patterns import Pattern
from compilecheck.search.scale import MOST_LISTED, Scale

_EDGE_COST, _EXCEPTION_COST = 8, 13  # in the bits of `Pattern.cost`
_MOST_EDGES, _MOST_EDGES_OF_A_PATTERN = 4, 2
_MOST_EXCEPTIONS = 2
_MOST_COST = 52  # a longer rule can fit the sizes of a search by chance
_LARGEST_EXCEPTION = 16  # compilers treat tiny sizes specially; a lone large size is more likely one of a family
_LEAST_PERIODS = 2.5
_MOST_PAIRED = 10
_SIZES_FOR_A_PRODUCT = 24


class Span(NamedTuple):
    first: int
    last: int
    below: int | None  # the nearest size that meets the patterns and has the other answer, if any
    above: int | None

    def holds(self, n: int) -> bool:
        return (self.below is None or n >= self.first) and (self.above is None or n <= self.last)


@dataclass(frozen=True)
class Shape:
    """The sizes that lie in one of the spans and meet all the patterns, and the exceptions besides.

    These are the failing sizes, or with `of_passes` the passing ones, which is how a rule gets an "or".
    """

    spans: tuple[Span, ...]
    patterns: tuple[Pattern, ...] = ()
    exceptions: tuple[int, ...] = ()
    of_passes: bool = False

    def meets(self, n: int) -> bool:
        return all(pattern(n) for pattern in self.patterns)

    def is_inside(self, n: int) -> bool:
        return any(span.holds(n) for span in self.spans)

    def fails(self, n: int) -> bool:
        return (n in self.exceptions or (self.meets(n) and self.is_inside(n))) != self.of_passes

    @property
    def cuts(self) -> list[int]:
        """The first size beyond each edge, going up."""
        cuts = []
        for span in self.spans:
            if span.below is not None:
                cuts.append(span.first)
            if span.above is not None:
                cuts.append(span.last + 1)
        return cuts

    @property
    def cost(self) -> float:
        patterns = sum(pattern.cost for pattern in self.patterns)
        return patterns + _EDGE_COST * len(self.cuts) + _EXCEPTION_COST * len(self.exceptions)

    def text(self, name: str) -> str:
        if self.of_passes:
            parts = [*self._outside_text(name), *(pattern.opposite().text(name) for pattern in self.patterns)]
            text, word = " or ".join(parts), "but not"
        else:
            text, word = " and ".join(self._inside_text(name)) or f"every {name} tried", "and also"
        return f"{text}, {word} {', '.join(map(str, self.exceptions))}" if self.exceptions else text

    def _inside_text(self, name: str) -> list[str]:
        spans = []
        for first, last, below, above in self.spans:
            low = first if first == last or below is not None else None
            high = last if first == last or above is not None else None
            spans.append(_between(name, low, high))
        where = " or ".join(spans)
        if spans[1:] and self.patterns:
            where = f"({where})"
        return [each for each in (where, *(pattern.text(name) for pattern in self.patterns)) if each]

    def _outside_text(self, name: str) -> Iterator[str]:
        if self.spans[0].below is not None:
            yield _between(name, None, self.spans[0].first - 1)
        yield from (_between(name, a.last + 1, b.first - 1) for a, b in itertools.pairwise(self.spans))
        if self.spans[-1].above is not None:
            yield _between(name, self.spans[-1].last + 1, None)


def _between(name: str, first: int | None, last: int | None) -> str:
    if first is None:
        return "" if last is None else f"{name} <= {last}"
    if last is None:
        return f"{name} >= {first}"
    return f"{name} == {first}" if first == last else f"{first} <= {name} <= {last}"


def fitting(seen: Mapping[int, bool], scale: Scale) -> list[Shape]:
    """The shapes that no point contradicts, simplest first. `seen` says whether each size failed."""
    sides = [_Side(seen, scale, of_passes) for of_passes in (False, True)]
    shapes = [*sides[0].plain(), *(shape for side in sides for shape in side.repeating())]
    if len(seen) >= _SIZES_FOR_A_PRODUCT and all(shape.cost > 3 * _EDGE_COST for shape in shapes):
        shapes += [shape for side in sides for shape in side.wrapping()]
    return sorted(shapes, key=lambda shape: shape.cost)


class _Side:
    """Fits shapes to the sizes that have one answer, its own."""

    def __init__(self, seen: Mapping[int, bool], scale: Scale, of_passes: bool) -> None:
        self._of_passes, self._length = of_passes, scale.high - scale.low + 1
        self._points = [(n, failed != of_passes) for n, failed in sorted(seen.items())]
        self._own = [n for n, is_own in self._points if is_own]
        self._others = [n for n, is_own in self._points if not is_own]
        large = [n for n in self._own if n > _LARGEST_EXCEPTION]
        # An exception is only worth its words beside a well-supported rule.
        self._small = self._own[: -len(large)] if len(large) >= 4 else []
        self._edges = self._count_edges(frozenset())

    def plain(self) -> Iterator[Shape]:
        return self._shapes((), frozenset())

    def repeating(self) -> Iterator[Shape]:
        if not self._edges:
            return
        patterns = list(guesses.common(self._own, self._others))
        if self._small:
            patterns += guesses.common(self._own[len(self._small) :], self._others)
        left_out = self._left_out(patterns)
        edges = {pattern: self._count_edges(sizes) for pattern, sizes in left_out.items()}
        useful = sorted((each for each in edges if edges[each] < self._edges), key=lambda each: each.cost)
        for pattern in useful:
            if edges[pattern] <= _MOST_EDGES_OF_A_PATTERN + 2 * _MOST_EXCEPTIONS:
                yield from self._shapes((pattern,), left_out[pattern])
        strongest = sorted(useful, key=edges.__getitem__)[:_MOST_PAIRED]
        for a, b in itertools.combinations(dict.fromkeys([*useful[:_MOST_PAIRED], *strongest]), 2):
            both = left_out[a] | left_out[b]
            if self._count_edges(both) < min(edges[a], edges[b], _MOST_EDGES_OF_A_PATTERN + 1):
                yield from self._shapes((a, b), both)

    def wrapping(self) -> Iterator[Shape]:
        # A factor of 32 bits can be pinned down only where every size is a candidate for testing it.
        patterns = guesses.products(self._own, self._others, 32 if self._length <= MOST_LISTED else 16)
        for pattern, sizes in self._left_out(patterns).items():
            if self._count_edges(sizes) <= 1:
                yield from self._shapes((pattern,), sizes)

    def _left_out(self, patterns: Iterable[Pattern]) -> dict[Pattern, frozenset[int]]:
        """For each pattern, the sizes with the other answer that it explains."""
        repeating = (each for each in dict.fromkeys(patterns) if each.period * _LEAST_PERIODS <= self._length)
        return {each: frozenset(itertools.filterfalse(each, self._others)) for each in repeating}

    def _count_edges(self, left_out: frozenset[int]) -> int:
        answers = [is_own for n, is_own in self._points if n not in left_out]
        return sum(a != b for a, b in itertools.pairwise(answers))

    def _shapes(self, patterns: tuple[Pattern, ...], left_out: frozenset[int]) -> Iterator[Shape]:
        exceptions = {n for n in self._own if not all(pattern(n) for pattern in patterns)}
        spans = self._spans(left_out | exceptions)
        lone = {span.first for span in spans if span.first == span.last and span.first in self._small}
        if lone:
            exceptions |= lone
            spans = self._spans(left_out | exceptions)
        shape = Shape(spans, patterns, tuple(sorted(exceptions)), self._of_passes)
        most_edges = _MOST_EDGES_OF_A_PATTERN if patterns else _MOST_EDGES
        is_short = len(shape.cuts) <= most_edges and len(exceptions) <= _MOST_EXCEPTIONS and shape.cost <= _MOST_COST
        if is_short and exceptions <= set(self._small):
            yield shape

    def _spans(self, left_out: frozenset[int]) -> tuple[Span, ...]:
        points = (point for point in self._points if point[0] not in left_out)
        runs = [(is_own, [n for n, _ in run]) for is_own, run in itertools.groupby(points, lambda point: point[1])]
        spans = []
        for k, (is_own, run) in enumerate(runs):
            if is_own:
                below = runs[k - 1][1][-1] if k > 0 else None
                above = runs[k + 1][1][0] if k + 1 < len(runs) else None
                spans.append(Span(run[0], run[-1], below, above))
        return tuple(spans)
