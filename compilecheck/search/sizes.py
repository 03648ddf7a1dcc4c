"""Finds which sizes in a range fail, without assuming a threshold.

The loop: fit the simplest shape to every size that has an answer, close in on its edges, then try to break it
across the whole range. A shape is stated only once nothing is left to try against it. Each failure is followed by
itself, and a size that cannot tell about it counts for nothing.
"""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from compilecheck.search import shapes
from compilecheck.search.answers import Answer
from compilecheck.search.challenges import Challenger
from compilecheck.search.scale import Scale, halving, landmarks
from compilecheck.search.shapes import Shape

MOST_TRIALS = 200
_MOST_FOR_A_RULE = 160  # leaves room to find the edges of a failure that has none
_MOST_WITHOUT_A_SHAPE = 90
_PATIENCE = 8  # sizes without an answer in one gap before it is left as a range
_MOST_LIMITS = 8
_BATCH = 24  # sizes against one shape before it is fitted again
_NEARBY = 2500


class Problem(Protocol):
    """What is searched. How its trials are cached and spread over a machine is its own business."""

    def try_all(self, sizes: list[int]) -> list[int]:
        """Gives the sizes that were tried. They are fewer only if the budget is used up."""

    def try_some(self, sizes: Iterator[int]) -> list[int]:
        """Tries the first size, and as many after it as cost no more time. Gives none if the budget is used up."""

    def failures(self) -> list[str]:
        """The signatures seen so far."""

    def answer(self, size: int, failure: str) -> Answer: ...

    def passes(self, size: int) -> bool:
        """Whether the size showed no failure of any kind."""

    def rejects(self, size: int) -> bool:
        """Whether the program itself refuses the size."""

    def limits(self, size: int) -> list[int]:
        """The numbers that the compiler compares the size with. Asking costs more than a trial."""


@dataclass(frozen=True)
class Edge:
    passing: int
    failing: int

    @property
    def exact(self) -> bool:
        return abs(self.passing - self.failing) == 1


@dataclass
class Region:
    """All that is known about one failure."""

    signature: str
    answers: dict[int, Answer]  # in the order of the sizes
    shape: Shape | None  # None if no shape fits, has enough support, or was tested to the end
    edges: list[Edge]

    def sizes(self, answer: Answer) -> list[int]:
        return [n for n, own in self.answers.items() if own is answer]


@dataclass
class Searched:
    tried: list[int]
    regions: list[Region] = field(default_factory=list)
    exhausted: bool = False  # the budget ended it


class _Exhausted(Exception):
    pass


def search(problem: Problem, low: int, high: int, own: int | None = None, most: int = MOST_TRIALS) -> Searched:
    """`own` is the target's own value."""
    state = _Search(problem, Scale(low, high), most)
    stated: dict[str, Shape | None] = {}
    exhausted = False
    try:
        state.find_a_failure(own)
        # A size tried for one failure can break another's shape, so go round until none does.
        while unsettled := [name for name in problem.failures() if not state.holds(name, stated)]:
            stated.pop(unsettled[0], None)
            stated[unsettled[0]] = state.follow(unsettled[0])
    except _Exhausted:
        exhausted = True
    return Searched(sorted(state.tried), [state.region(name, stated) for name in problem.failures()], exhausted)


class _Search:
    """The state of one search.

    - `tried` only grows, stays within the range, and never holds more than `most` sizes. No size is tried twice.
    - The answers stay with the problem, and are read anew each time, because a later failure can change them.
    - Each step returns whether it found something new to try, so a loop over steps ends when none does.
    - Once the program is seen to accept only the multiples of `stride`, new sizes are rounded up to those.
    """

    def __init__(self, problem: Problem, scale: Scale, most: int) -> None:
        self.problem, self.scale, self.most = problem, scale, most
        self.sample = scale.sample()
        self.tried: set[int] = set()
        self.stride = 1
        self.limits: list[int] | None = None

    def new(self, sizes: Iterable[int]) -> Iterator[int]:
        given = set()
        for n in sizes:
            if self.scale.low <= n <= self.scale.high and n not in self.tried and n not in given:
                given.add(n)
                yield n

    def try_all(self, sizes: Iterable[int], most: int | None = None) -> bool:
        """Whether there was anything new to try."""
        if not (wanted := list(itertools.islice(self.new(sizes), most))):
            return False
        self.learn(self.problem.try_all(wanted[: self.most - len(self.tried)]), len(wanted))
        return True

    def try_some(self, sizes: Iterable[int]) -> bool:
        """For sizes in the order of their use, of which the first may make the others needless."""
        wanted = self.new(sizes)
        if (first := next(wanted, None)) is None:
            return False
        allowed = itertools.islice(itertools.chain([first], wanted), self.most - len(self.tried))
        self.learn(self.problem.try_some(allowed), 1)
        return True

    def learn(self, tried: list[int], least: int) -> None:
        self.tried.update(tried)
        self.stride = self.find_stride()
        if len(tried) < least:
            raise _Exhausted

    def find_stride(self) -> int:
        """What all valid sizes are multiples of, if the program rejects others."""
        rejected = set(filter(self.problem.rejects, self.tried))
        valid = self.tried - rejected
        stride = math.gcd(*valid) if len(valid) > 1 else 1
        return stride if sum(n % stride != 0 for n in rejected) >= 3 else 1

    def against_stride(self) -> list[int]:
        """Only its multiples are tried from now on, so nothing else would show that the stride is too long."""
        valid = max((n for n in self.tried if not self.problem.rejects(n)), default=0)
        return [valid - self.stride // prime for prime in (2, 3, 5, 7) if self.stride % prime == 0]

    def snapped(self, n: int) -> int:
        return -(-n // self.stride) * self.stride

    def around_limits(self, size: int) -> list[int]:
        """Each limit and its neighbours. The compiler is asked once, about the first size that needs it."""
        if self.limits is None:
            inside = [n for n in self.problem.limits(size) if self.scale.low <= n <= self.scale.high]
            self.limits = inside[:_MOST_LIMITS]
        return [n + side for n in self.limits for side in (0, -1, 1)]

    def known(self, name: str) -> dict[int, bool]:
        """Whether each size with an answer fails, in their order."""
        answers = ((n, self.problem.answer(n, name)) for n in sorted(self.tried))
        return {n: answer is Answer.SAME for n, answer in answers if answer is not Answer.UNKNOWN}

    def holds(self, name: str, stated: dict[str, Shape | None]) -> bool:
        """Whether the failure has been followed to its end, and no size tried since then contradicts its shape."""
        if name not in stated:
            return False
        shape = stated[name]
        return shape is None or all(shape.fails(n) == failed for n, failed in self.known(name).items())

    def find_a_failure(self, own: int | None) -> None:
        problem, low, high = self.problem, self.scale.low, self.scale.high
        marks = landmarks(low, high)
        # People cut a size down until the failure is about to go, so an edge often lies just below their own.
        near_own = [] if own is None else [own, own - 1]
        first = list(self.new([*near_own, *marks]))[:4]
        self.try_all(first[:2])  # apart, since a known failure can make later trials cheaper
        self.try_all(first)
        if own and any(map(problem.rejects, self.tried)):  # multiples of a valid size are often valid
            self.try_all([own * 2, own // 2, own * 3])
        if not problem.failures() and (passing := list(filter(problem.passes, self.tried))):
            marks = [*self.around_limits(max(passing)), *marks]
        while not problem.failures() and self.try_some(map(self.snapped, marks)):
            pass

    def follow(self, name: str) -> Shape | None:
        while len(self.tried) < max(_MOST_FOR_A_RULE, self.most * _MOST_FOR_A_RULE // MOST_TRIALS):
            if self.try_all(self.against_stride()):
                continue
            known = self.known(name)
            fits = shapes.fitting(known, self.scale)
            if not fits:
                if len(self.tried) >= _MOST_WITHOUT_A_SHAPE or not self.look_further(known):
                    break
            elif not self.test(fits[0], fits[1:], known):
                is_sure = self.challenger(known).can_support(fits[0]) and self.has_exact_edges(fits[0])
                return fits[0] if is_sure else None
        while self.try_some(self.towards_changes(self.known(name))):
            pass
        return None

    def test(self, shape: Shape, rivals: list[Shape], known: dict[int, bool]) -> bool:
        """Takes the next step against the shape. False once there is none."""
        is_simple = not (shape.patterns or shape.exceptions) and len(shape.cuts) <= 2
        if is_simple and self.try_some(self.towards_edges(shape, known)):
            return True
        challenger = self.challenger(known)
        return (
            # A few points fit many patterns, and a test is wasted on one that a survey refutes.
            (not is_simple and self.try_all(challenger.survey()))
            or (bool(shape.patterns) and self.try_all(challenger.against_neighbours(shape), 4))
            or self.try_some(self.towards_edges(shape, known))
            or self.try_all(challenger.against(shape), _BATCH)
            or self.try_all(challenger.against_rivals(shape, rivals), _BATCH)
        )

    def has_exact_edges(self, shape: Shape) -> bool:
        """Sizes that the program rejects may lie in an edge, but none that could have failed unseen."""
        gaps = [gap for span in shape.spans for gap in ((span.below, span.first), (span.last, span.above))]
        within = (n for a, b in gaps if a is not None and b is not None for n in self.tried if a < n < b)
        return all(self.problem.rejects(n) or not shape.meets(n) or n in shape.exceptions for n in within)

    def look_further(self, known: dict[int, bool]) -> bool:
        """With no shape to go by. More sizes may yet reveal one."""
        challenger = self.challenger(known)
        return (
            self.try_all(challenger.survey())
            or self.try_some(self.towards_changes(known))
            or self.try_all(challenger.survey(closely=True), _BATCH)
        )

    def challenger(self, known: dict[int, bool]) -> Challenger:
        tried = sorted(self.tried)
        free = sorted(self.new(map(self.snapped, self.sample)))
        # Between two sizes that hide the failure, the others will hide it too.
        for a, b in itertools.pairwise(tried):
            if not any(n in known or self.problem.rejects(n) for n in (a, b)):
                del free[bisect.bisect(free, a) : bisect.bisect(free, b)]
        unanswered = len(tried) - len(known)
        if unanswered >= 4 * _PATIENCE and len(known) < 2 * _PATIENCE:  # hardly any size gives an answer
            free = []
        return Challenger(self.scale, list(known), free)

    def towards_changes(self, known: dict[int, bool]) -> Iterator[int]:
        changes = [(a, b) for a, b in itertools.pairwise(known) if known[a] != known[b]]
        return _in_turn(self.split(a, b, None, known) for a, b in changes[:4])

    def towards_edges(self, shape: Shape, known: dict[int, bool]) -> Iterator[int]:
        sides = []
        for first, last, below, above in shape.spans:
            # An end of the range with no answer is searched towards, like one with the other answer.
            sides.append(self.split(self.scale.low - 1 if below is None else below, first, shape, known))
            sides.append(self.split(last, self.scale.high + 1 if above is None else above, shape, known))
        wanted = _in_turn(sides)
        if (size := next(wanted, None)) is not None:
            return itertools.chain([size], wanted)
        # An edge may be reported only between adjacent sizes.
        return (n for cut in shape.cuts for n in (cut - 1, cut))

    def split(self, a: int, b: int, shape: Shape | None, known: dict[int, bool]) -> Iterator[int]:
        """Untried sizes strictly between `a` and `b` that meet the shape's patterns, the most telling first."""
        unknown = [n for n in sorted(self.tried) if a < n < b and n not in known and (not shape or shape.meets(n))]
        if len(unknown) >= 5 * _PATIENCE:
            return iter(())
        gaps = [(a, b)]
        is_outer = a < self.scale.low or b > self.scale.high
        if unknown and self.stride == 1 and (is_outer or len(unknown) >= _PATIENCE):
            gaps = [(a, unknown[0]), (unknown[-1], b)]  # only how far the answers reach is still of use
        elif is_outer and unknown and len(unknown) >= _PATIENCE:
            return iter(())
        if shape and shape.patterns:
            return self.new(_in_turn(self.meeting(low, high, shape) for low, high in gaps))
        return self.new(_in_turn(self.between(low, high, is_outer) for low, high in gaps))

    def meeting(self, a: int, b: int, shape: Shape) -> Iterator[int]:
        middle = (a + b) // 2
        near = {*self.sample, *range(max(a, middle - _NEARBY), min(b, middle + _NEARBY))}
        sizes = sorted(n for n in set(map(self.snapped, near)) if a < n < b and shape.meets(n))
        if sizes and a < self.scale.low:
            return iter(sizes[:1])
        if sizes and b > self.scale.high:
            return iter(sizes[-1:])
        return (sizes[k] for k in itertools.islice(_middles(len(sizes)), 64))

    def between(self, a: int, b: int, is_outer: bool) -> Iterator[int]:
        if a < self.scale.low or b > self.scale.high:
            end = self.snapped(a + 1) if a < self.scale.low else (b - 1) // self.stride * self.stride
            if a < end < b and end not in self.tried:
                yield end
                return
        if self.stride == 1 and b - a > 4 and not is_outer:
            # Asking the compiler pays only once powers of two have not helped, and many rounds still lie ahead.
            is_far = b <= 2 * a and a.bit_count() > 1 and b.bit_count() > 1 and b - a > 128
            if self.limits or is_far:
                yield from (n for n in self.around_limits(b) if a < n < b)
            # A limit tends to sit right beside a power of two.
            yield from (n for n, end in ((a + 1, a), (b - 1, b)) if end >= 8 and end.bit_count() == 1)
        yield from (n for n in map(self.snapped, itertools.islice(halving(a, b), 64)) if n < b)
        if b - a <= min(self.stride, 2 * _PATIENCE) and not is_outer:  # they may not all be rejected
            yield from range(a + 1, b)

    def region(self, name: str, stated: dict[str, Shape | None]) -> Region:
        shape = stated.get(name) if self.holds(name, stated) else None
        known = self.known(name)
        edges = [
            Edge(a, b) if known[b] else Edge(b, a)
            for a, b in itertools.pairwise(known)
            # Under a pattern, neighbours differ everywhere, and only the ends of its spans are edges.
            if known[a] != known[b] and (shape is None or any(a < cut <= b for cut in shape.cuts))
        ]
        return Region(name, {n: self.problem.answer(n, name) for n in sorted(self.tried)}, shape, edges)


def _in_turn(sources: Iterable[Iterator[int]]) -> Iterator[int]:
    return (n for row in itertools.zip_longest(*sources) for n in row if n is not None)


def _middles(count: int) -> Iterator[int]:
    """Positions in a list, breadth first, each halving its part."""
    parts = [(0, count)]
    for start, end in parts:
        if start < end:
            middle = (start + end) // 2
            yield middle
            parts += [(start, middle), (middle + 1, end)]
