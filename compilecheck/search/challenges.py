"""The sizes that are likeliest to break a shape: spread over the whole range, with every sort of remainder."""

import bisect
import functools
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from compilecheck.search.scale import Scale
from compilecheck.search.shapes import Shape

# Into how many equal parts of the scale the sizes tried must cut the range. The less a shape looks like a limit
# that someone wrote into a compiler, the likelier it is to be a piece of something larger.
_PARTS_FOR_A_ROUND_LIMIT = 20
_PARTS_FOR_A_PATTERN = 24
_PARTS_FOR_EACH_CLASS = 12  # of the sizes that meet a pattern, and of those that do not
_PARTS_FOR_A_PLAIN_SHAPE = 44
_PARTS_FOR_A_WINDOW = 64
_MOST_PARTS = 100
_LEEWAY = 0.15  # of a part: how far a size may lie from its place, to have a better remainder
_SHORT_RANGE = 128  # every size of it can be tried
_LEAST_IN_A_SPAN = 3
_RIVAL_MARGIN = 12  # in the bits of `Shape.cost`
_FARTHEST_CHANGE = 5000

_TILES = (16, 32, 64, 128)
_BASIC = frozenset(
    [
        *((m, r) for m in (3, 5, 7, 8) for r in range(m)),
        *((m, 0) for m in (6, 9, 11, 12, 13, 100)),
        *((m, r % m) for m in _TILES for r in (-1, 0, 1)),
    ]
)
_FINE = _BASIC | {
    *((m, r) for m in range(2, 17) for r in range(m)),
    *((m, 0) for m in (17, 19, 23, 24, 48, 256)),
    *((2 * alignment, alignment) for alignment in (32, 64, 128, 256)),
}
_FINEST = _FINE | {(32, r) for r in range(32)}
_MODULI = sorted({modulus for modulus, _ in _FINEST})
_Traits = frozenset[tuple[int, int]]


@functools.lru_cache(8192)
def _traits(n: int) -> _Traits:
    """The size's remainders, and in which eighth of a tile it ends."""
    return frozenset([*((m, n % m) for m in _MODULI), *((-tile, n % tile * 8 // tile) for tile in (64, 256, 1024))])


class Challenger:
    """`answered` are the sizes that count as evidence, and `free` those that may still be tried. Both are sorted."""

    def __init__(self, scale: Scale, answered: Sequence[int], free: Sequence[int]) -> None:
        self._scale, self._answered, self._free = scale, answered, free
        self._random = random.Random(len(answered))

    def survey(self, closely: bool = False) -> list[int]:
        """For when there is no shape yet that is worth testing."""
        return self._spread(self._answered, self._free, _PARTS_FOR_A_WINDOW if closely else _PARTS_FOR_A_ROUND_LIMIT)

    def against(self, shape: Shape) -> list[int]:
        """What must still be tried before the shape has been tested across the whole range."""
        cuts, chosen = shape.cuts, []
        needed = self._parts_needed(shape)
        parts = needed if self.can_support(shape) else _PARTS_FOR_A_WINDOW
        # A compiler's windows tend to open just past a power of two. They count towards the spread, so come first.
        is_due = not shape.patterns and parts > _PARTS_FOR_A_ROUND_LIMIT
        if is_due and (openings := [n for n in self._free if n > 4 and (n - 1).bit_count() == 1]):
            return openings
        for a, b in itertools.pairwise([self._scale.low, *cuts, self._scale.high + 1]):
            answered = [n for n in self._answered if a <= n < b]
            free = self._free[bisect.bisect_left(self._free, a) : bisect.bisect_left(self._free, b)]
            own: list[int] = []
            for members in _classes(shape, [*answered, *free]) if shape.patterns else ():
                tried, untried = [n for n in answered if n in members], [n for n in free if n in members]
                if shape.is_inside(a) or shape.meets(next(iter(members))):
                    own += self._spread(tried, untried, _PARTS_FOR_EACH_CLASS, a, b, _BASIC)
            traits = _BASIC
            if shape.patterns and shape.is_inside(a):
                traits = _FINEST
            elif parts > _PARTS_FOR_A_ROUND_LIMIT and self._scale.position(b) - self._scale.position(a) > 0.2:
                traits = _FINE
            chosen += own + self._spread(sorted(answered + own), free, parts, a, b, traits)
        if shape.exceptions:
            chosen += [n for n in self._free if n <= 2 * shape.exceptions[-1] + 2]
        if shape.patterns:
            chosen += self._around_changes(shape)
            # Small sizes often get narrower vectors or tiles.
            chosen += [each.period // part for each in shape.patterns for part in (2, 4)]
        self._random.shuffle(chosen)  # so that the first few come from everywhere
        return chosen

    def can_support(self, shape: Shape) -> bool:
        """A window is no rule if others as narrow could lie unseen between the sizes that a search can afford."""
        members = [sum(span.holds(n) and shape.meets(n) for n in self._answered) for span in shape.spans]
        if shape.patterns and shape.spans[1:] and min(members) < _LEAST_IN_A_SPAN:
            return False  # a stray size that the pattern meets by chance
        reach = shape.spans[-1].last - shape.spans[0].first
        if any(reach < 2 * pattern.period for pattern in shape.patterns):
            return False  # it was not seen to repeat
        return self._parts_needed(shape) <= _MOST_PARTS or self._scale.high - self._scale.low <= _SHORT_RANGE

    def _parts_needed(self, shape: Shape) -> float:
        widths = [b - a for a, b in itertools.pairwise(map(self._scale.position, shape.cuts))]
        if shape.cuts and not shape.patterns:  # a few sizes at the very top are as suspect as a narrow window
            top = 1 - self._scale.position(shape.cuts[-1])
            widths += [top] if top < 1 / _PARTS_FOR_A_WINDOW else []
        if widths:
            return max(_PARTS_FOR_A_WINDOW / (2 if shape.patterns else 1), 0.7 / min(widths))
        if shape.patterns:
            return _PARTS_FOR_A_PATTERN
        is_round = any(n.bit_count() == 1 for cut in shape.cuts for n in (cut - 1, cut))
        return _PARTS_FOR_A_ROUND_LIMIT if is_round and not shape.exceptions else _PARTS_FOR_A_PLAIN_SHAPE

    def _spread(
        self,
        tried: Sequence[int],
        free: Sequence[int],
        parts: float,
        start: int | None = None,
        end: int | None = None,
        traits: _Traits = frozenset(),
    ) -> list[int]:
        """Sizes that leave no gap much wider than a part, and none of the traits unseen."""
        scale, chosen = self._scale, []
        ends = [scale.low if start is None else start, *tried, scale.high + 1 if end is None else end]
        covered = set().union(*map(_traits, tried))

        def choose(candidates: Sequence[int]) -> None:
            best = max(candidates, key=lambda n: 4 * len((new := _traits(n) - covered) & traits) + len(new))
            covered.update(_traits(best))
            chosen.append(best)

        def between(low: float, high: float) -> Sequence[int]:
            first, last = (bisect.bisect(free, each / parts, key=scale.position) for each in (low, high))
            return free[first:last]

        for low, high in itertools.pairwise(scale.position(n) * parts for n in ends):
            if high - low <= 1 + 2 * _LEEWAY:
                continue
            pieces = math.ceil(high - low)
            for place in (low + (high - low) * k / pieces for k in range(1, pieces)):
                if near := between(place - _LEEWAY, place + _LEEWAY) or between(place - 0.5, place + 0.5):
                    choose(near)
        while missing := traits - covered:
            if not (helpful := [n for n in free if not missing.isdisjoint(_traits(n))]):
                break
            choose(self._random.sample(helpful, min(len(helpful), 200)))
        return chosen

    def _around_changes(self, shape: Shape) -> Iterator[int]:
        """Both sides of a change at each end of the range and in its middle, since a wrong period drifts."""
        low, high = self._scale.low, self._scale.high
        for start, step in ((low, 1), ((low + high) // 2, 1), (high - 1, -1)):
            sizes = range(start, high if step > 0 else low - 1, step)[:_FARTHEST_CHANGE]
            change = next((n for n in sizes if shape.fails(n) != shape.fails(n + 1)), None)
            if change is not None:
                yield from (change, change + 1)

    def against_neighbours(self, shape: Shape) -> Iterator[int]:
        """Sizes that settle the numbers in the shape's patterns."""
        inside = [n for n in self._answered if shape.is_inside(n) and n not in shape.exceptions]
        rivals = (
            replace(shape, patterns=(*shape.patterns[:k], other, *shape.patterns[k + 1 :]))
            for k, pattern in enumerate(shape.patterns)
            for other in pattern.neighbours()
        )
        return self._telling(shape, (each for each in rivals if all(each.meets(n) == shape.meets(n) for n in inside)))

    def against_rivals(self, shape: Shape, rivals: Iterable[Shape]) -> Iterator[int]:
        """Sizes at which shapes that fit too, and are not much more complex, predict otherwise."""
        return self._telling(shape, (each for each in rivals if each.cost <= shape.cost + _RIVAL_MARGIN))

    def _telling(self, shape: Shape, rivals: Iterable[Shape]) -> Iterator[int]:
        scale, chosen = self._scale, list[int]()
        steps = [sign << k for k in range(12) for sign in (1, -1)]
        is_sampled = len(self._free) < scale.high - scale.low - 500
        nearby = {n + step for n in self._answered for step in steps} if is_sampled else set()
        candidates = [*self._free, *(n for n in nearby.difference(self._answered) if scale.low <= n <= scale.high)]
        self._random.shuffle(candidates)
        predicted = functools.cache(shape.fails)
        for rival in rivals:
            if all(rival.fails(n) == predicted(n) for n in chosen):
                size = next((n for n in candidates if rival.fails(n) != predicted(n)), None)
                if size is not None:
                    chosen.append(size)
                    yield size


def _classes(shape: Shape, sizes: Iterable[int]) -> Iterable[set[int]]:
    """The sizes, grouped by which of the shape's patterns they meet."""
    groups: dict[tuple[bool, ...], set[int]] = {}
    for n in sizes:
        groups.setdefault(tuple(pattern(n) for pattern in shape.patterns), set()).add(n)
    return groups.values()
