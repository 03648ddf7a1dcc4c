"""Finds which sizes in a range fail, without assuming a threshold.

The loop: fit the simplest shape to every point seen, close in on its edges, then try to break it on
new points. A shape is stated only once such a challenge has left it standing. Each signature is
followed by itself.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from compilecheck.search import shapes
from compilecheck.search.challenges import Challenger, roundest
from compilecheck.search.shapes import ALWAYS, Pattern, Shape

PASS = "pass"
# Labels that say nothing about the failure. Any other label is a signature.
UNKNOWN = frozenset({"invalid", "inconclusive", "flaky", "timeout"})
MOST_TRIALS = 150
_PATIENCE = 8  # unknown points in one gap before it is left as a range
_MOST_LIMITS = 8
_EVIDENCE = 3  # points on each side of a repeating pattern before it may be stated

# Answers for some or all of the sizes. An empty answer means that the budget is used up.
Probe = Callable[[list[int]], dict[int, str]]
# The numbers that the compiler compares a size with. Asking costs more than a trial.
Limits = Callable[[int], list[int]]


@dataclass(frozen=True)
class Edge:
    passing: int
    failing: int

    @property
    def exact(self) -> bool:
        return abs(self.passing - self.failing) == 1


@dataclass
class Region:
    signature: str
    shape: Shape | None  # None if no shape fits, or the challenge was never finished
    edges: list[Edge]
    support: int


@dataclass
class Result:
    seen: dict[int, str]
    regions: list[Region] = field(default_factory=list)
    exhausted: bool = False  # the budget ended it


class _Exhausted(Exception):
    pass


def search(
    probe: Probe,
    low: int,
    high: int,
    own: int | None = None,
    width: int = 1,
    most: int = MOST_TRIALS,
    limits: Limits = lambda size: [],
) -> Result:
    """`own` is the target's own value. `width` probes can run at once."""
    state = _Search(probe, low, high, width, most, limits)
    stated: dict[str, Shape | None] = {}
    exhausted = False
    try:
        state.find_a_failure(own)
        # A point probed for one signature can break another's shape, so go round until none does.
        while unsettled := [name for name in state.signatures() if not state.holds(name, stated)]:
            stated.pop(unsettled[0], None)
            stated[unsettled[0]] = state.follow(unsettled[0])
    except _Exhausted:
        exhausted = True
    return Result(state.seen, [state.region(name, stated) for name in state.signatures()], exhausted)


def landmarks(low: int, high: int) -> list[int]:
    """Where bugs live, likeliest first: tiny sizes, and each power of two with its surroundings."""
    powers = [1 << k for k in range(2, max(high, 1).bit_length() + 1)]
    groups = [
        [low, high, 1, 0, 2, 3],
        *([p * a // 2 + b for p in powers] for a, b in ((2, 1), (2, 0), (3, 0), (2, -1))),
    ]
    inner = [low + (high - low) * k // 8 for k in range(1, 8)]
    return [n for n in dict.fromkeys(itertools.chain(*groups, [10, 100, 1000], inner)) if low <= n <= high]


class _Search:
    def __init__(self, probe: Probe, low: int, high: int, width: int, most: int, limits: Limits) -> None:
        self.probe, self.low, self.high, self.width, self.most = probe, low, high, width, most
        self.seen: dict[int, str] = {}
        self.stride = 1
        self.challenger = Challenger(low, high)
        self.ask_limits = limits
        self.limits: list[int] | None = None

    def around_limits(self, size: int) -> list[int]:
        """Each limit and its neighbours. The compiler is asked once, about the first size that needs it."""
        if self.limits is None:
            self.limits = [n for n in self.ask_limits(size) if self.low <= n <= self.high][:_MOST_LIMITS]
        return [n + side for n in self.limits for side in (0, -1, 1)]

    def new(self, sizes: Iterable[int | None]) -> list[int]:
        return [n for n in dict.fromkeys(sizes) if n is not None and self.low <= n <= self.high and n not in self.seen]

    def run(self, sizes: Iterable[int | None]) -> bool:
        """Whether there was anything new to probe."""
        wanted = self.new(sizes)
        if not wanted:
            return False
        allowed = wanted[: self.most - len(self.seen)]
        answers = self.probe(allowed) if allowed else {}
        self.seen |= answers
        self.stride = self.find_stride()
        if len(answers) < len(wanted):
            raise _Exhausted
        return True

    def signatures(self) -> list[str]:
        return list(dict.fromkeys(label for label in self.seen.values() if label != PASS and label not in UNKNOWN))

    def known(self, name: str) -> dict[int, bool]:
        return {n: label == name for n, label in self.seen.items() if label not in UNKNOWN}

    def holds(self, name: str, stated: dict[str, Shape | None]) -> bool:
        shape = stated.get(name)
        return name in stated and (
            shape is None or all(shape.fails(n) == failed for n, failed in self.known(name).items())
        )

    def find_a_failure(self, own: int | None) -> None:
        marks = landmarks(self.low, self.high)
        first = self.new([own, self.low, own and own - 1, self.high, *marks])[: max(4, self.width)]
        self.run(first[: max(2, self.width)])  # apart, since a known failure can make later probes cheaper
        self.run(first)
        if own and "invalid" in self.seen.values():  # multiples of a valid size are often valid
            self.run([own * 2, own // 2, own * 3])
        if not self.signatures() and (passing := [n for n, label in self.seen.items() if label == PASS]):
            marks = [*self.around_limits(max(passing)), *marks]
        while not self.signatures() and self.run(self.new(map(self.snapped, marks))[: max(2, self.width)]):
            pass

    def find_stride(self) -> int:
        """What all valid sizes are multiples of, if eager rejects others."""
        valid = [n for n, label in self.seen.items() if label != "invalid"]
        stride = math.gcd(*valid) if len(valid) > 1 else 1
        rejected = sum(label == "invalid" and n % max(stride, 1) != 0 for n, label in self.seen.items())
        return stride if rejected >= 3 else 1

    def snapped(self, n: int | None) -> int | None:
        return None if n is None else -(-n // self.stride) * self.stride

    def follow(self, name: str) -> Shape | None:
        challenged: set[str] = set()
        while fits := shapes.fitting(self.known(name)):
            shape = fits[0]
            if self.run(self.close_in(shape)):
                continue
            # The first few points fit many patterns, and a whole challenge is wasted on one that a single size refutes.
            is_guess = not challenged and shape.pattern != ALWAYS
            if is_guess and self.run(self.against_rivals(shape, fits[1:])[: self.width]):
                continue
            if (claim := shape.text("n")) not in challenged:
                challenged.add(claim)
                self.run(map(self.snapped, self.challenger.against(shape, sum(map(shape.fails, self.seen)))))
            elif not self.run(self.against_rivals(shape, fits[1:])):
                return shape if self.is_supported(shape, name) else self.trace_edges(name)
        return self.trace_edges(name)

    def trace_edges(self, name: str) -> Shape | None:
        """With no shape to go by, close in on the first few changes. That may yet reveal one."""
        for _ in range(12):
            points = sorted(self.known(name).items())
            gaps = [(a, b) for (a, x), (b, y) in itertools.pairwise(points) if x != y][:6]
            if not self.run(n for a, b in gaps for n in self.split(a, b, ALWAYS, 1)):
                break
            fits = shapes.fitting(self.known(name))
            if fits and self.is_supported(fits[0], name):
                return self.follow(name)
        return None

    def close_in(self, shape: Shape) -> list[int | None]:
        pattern, sizes = shape.pattern, []
        sides = ((shape.below, shape.first, self.low, 1), (shape.above, shape.last, self.high, -1))
        for outside, inside, end, step in sides:
            extreme = pattern.nearest(end, step, self.low, self.high)
            if outside is None and extreme is not None and extreme not in self.seen:
                sizes.append(extreme)
            else:  # an end with no verdict is searched towards, like a passing one
                outside = extreme if outside is None else outside
                a, b = sorted((inside if outside is None else outside, inside))
                sizes += self.split(a, b, pattern, self.width)
        if shape.below is not None:  # an edge may be reported only between adjacent sizes
            sizes += [] if self.new(sizes) else [shape.first - 1]
        if shape.above is not None:
            sizes += [] if self.new(sizes) else [shape.last + 1]
        return list(sizes)

    def split(self, a: int, b: int, pattern: Pattern, count: int) -> list[int]:
        """Up to `count` untried sizes strictly between `a` and `b` that meet the pattern."""
        unknown = [n for n in self.seen if a < n < b and pattern(n) and self.seen[n] in UNKNOWN]
        if b - a < 2 or len(unknown) >= _PATIENCE + (self.stride > 1) * _PATIENCE:
            return []
        # A limit tends to sit right beside a round number.
        beside = [n for n, end in ((a + 1, a), (b - 1, b)) if end % 8 == 0 and end == roundest(a, b) and b - a > 4]
        # Asking the compiler pays only once powers of two have not helped, and many rounds still lie ahead.
        far = b <= 2 * a and a.bit_count() > 1 and b.bit_count() > 1 and b - a > (self.width + 1) ** 4
        known = self.around_limits(b) if self.limits or (far and b in self.seen) else []
        likely = [*(n for n in known if a < n < b), *beside]
        found: list[int] = []
        for n in itertools.chain(likely if self.stride == 1 else (), itertools.islice(_halving(a, b), 64)):
            n = self.snapped(n) or n if len(unknown) < _PATIENCE else n
            for near in (pattern.nearest(n, 1, a + 1, b - 1), pattern.nearest(n, -1, a + 1, b - 1)):
                if near is not None and near not in self.seen and near not in found:
                    found.append(near)
                    break
            if len(found) >= count:
                break
        return found

    def against_rivals(self, shape: Shape, rivals: list[Shape]) -> list[int]:
        """Points at which shapes that are hardly more complex predict otherwise."""
        sizes: list[int] = []
        is_sparse = shape.pattern != ALWAYS or shape.first == shape.last
        for rival in rivals:
            margin = 1.8 if _is_likely(rival.pattern, shape.pattern) else 0.7 * is_sparse
            tested = any(rival.fails(n) != shape.fails(n) for n in sizes)
            if rival.exceptions or tested or rival.cost > shape.cost + margin:
                continue
            starts = (shape.first, rival.first, shape.last - 40, self.low)
            nearby = self.new(self.snapped(n) for start in starts for n in range(start, start + 1100))
            sizes += itertools.islice((n for n in nearby if rival.fails(n) != shape.fails(n)), 1)
        return sizes if sum(label in UNKNOWN for label in self.seen.values()) < 4 * _PATIENCE else []

    def is_supported(self, shape: Shape, name: str) -> bool:
        if shape.pattern == ALWAYS:
            return True
        inside = [n for n in self.known(name) if shape.first <= n <= shape.last or shape.below is shape.above is None]
        return min(sum(map(shape.pattern, inside)), sum(not shape.pattern(n) for n in inside)) >= _EVIDENCE - 1

    def region(self, name: str, stated: dict[str, Shape | None]) -> Region:
        shape = stated.get(name) if self.holds(name, stated) else None
        points = sorted(n for n, label in self.seen.items() if label not in UNKNOWN)
        edges = []
        for a, b in itertools.pairwise(points):
            for passing, failing in ((a, b), (b, a)):
                if (self.seen[passing], self.seen[failing]) == (PASS, name) and _is_edge(shape, passing, failing):
                    edges.append(Edge(passing, failing))
        return Region(name, shape, edges, len(points))


def _is_likely(rival: Pattern, stated: Pattern) -> bool:
    """Whether a rival is worth a point even when it says more: compilers favour its modulus, or it is a divisor."""
    modulus, own = rival.modulus or 1, stated.modulus or 1
    return modulus in (2, 3, 4, 8, 16, 32) or (1 < modulus < own and own % modulus == 0)


def _is_edge(shape: Shape | None, passing: int, failing: int) -> bool:
    """Under a repeating pattern, neighbours differ everywhere; only its two ends are edges."""
    if shape is None:
        return True
    if passing < failing:
        return failing == shape.first and shape.below is not None
    return failing == shape.last and shape.above is not None


def _halving(a: int, b: int) -> Iterator[int]:
    """Sizes between `a` and `b`, breadth first, each splitting its part at a round number."""
    parts = [(a, b)]
    for low, high in parts:
        if high - low < 2:
            continue
        if low >= 0 and high > 4 * (low + 1):  # over many octaves, halve the number of octaves
            middle = 1 << ((low + 1).bit_length() + high.bit_length() - 1) // 2
        else:
            quarter = (high - low) // 4
            middle = roundest(low + max(1, quarter), high - max(1, quarter))
        yield middle
        parts += [(low, middle), (middle, high)]
