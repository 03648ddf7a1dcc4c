"""Finds a small set of changes that carries a difference from one build to another, over an injected predicate.

Transplants are not monotonic: one that seems harmless can break once the real change lets the compile reach it. So
each group is tried alone, and a group that cannot tell is mended or split, never taken for one without effect.
"""

import enum
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

T = TypeVar("T", bound=Hashable)
_MOST_REPAIRS = 3  # rounds, for one group


class Effect(enum.Enum):
    CARRIES = "it does as the other build does"
    NONE = "it does as before"
    UNKNOWN = "can't tell"


@dataclass(frozen=True)
class Tried(Generic[T]):
    effect: Effect
    missing: Sequence[T] = ()  # what its error asks for
    suspects: Sequence[T] = ()  # those of the set that its error points at


class Problem(Protocol[T]):
    trials: int  # so far

    def ask(self, chosen: Sequence[T], upcoming: Iterable[Sequence[T]] = ()) -> Tried[T]:
        """Asking again costs nothing. The upcoming sets may be tried at the same time."""


@dataclass
class CarrierSearch(Generic[T]):
    """Works through groups of changes, the likeliest first. It can be paused, and go on later."""

    problem: Problem[T]
    groups: deque[list[T]]
    cleared: set[T] = field(default_factory=set)  # seen to have no effect

    def next_carrier(self, trials: int) -> list[T] | None:
        """A set that carries the difference, and from which no single change can be dropped."""
        limit = self.problem.trials + trials
        while self.groups and self.problem.trials < limit:
            group = self.groups.popleft()
            is_broken = self.problem.ask(group, self.groups).effect is Effect.UNKNOWN
            if is_broken and _carries(self.problem, group[:1], []):  # then the others need no mending
                return group[:1]
            chosen, tried = mended(self.problem, group, self.groups)
            if tried.effect is Effect.CARRIES:
                return smallest(self.problem, chosen, likeliest=group[0])
            if tried.effect is Effect.NONE:
                self.cleared.update(group)
            elif len(group) > 1:
                self._split(group, tried.suspects)
        return None

    def _split(self, group: list[T], suspects: Sequence[T]) -> None:
        others = [each for each in group if each not in suspects]
        if 0 < len(others) < len(group):
            self.groups.appendleft(others)
            self.groups.insert(min(2, len(self.groups)), [each for each in group if each in suspects])
        else:
            self.groups.extendleft([group[len(group) // 2 :], group[: len(group) // 2]])


def mended(problem: Problem[T], group: list[T], upcoming: Collection[list[T]] = ()) -> tuple[list[T], Tried[T]]:
    """The group with what its errors ask for. If that does not help, the first error may say most about it."""
    chosen = group
    first = tried = problem.ask(chosen, upcoming)
    for _ in range(_MOST_REPAIRS):
        more = [each for each in tried.missing if each not in chosen]
        if tried.effect is not Effect.UNKNOWN or not more:
            break
        chosen = [*more, *chosen]  # first, so that no start of the list lacks them
        tried = problem.ask(chosen, upcoming)
    if tried.effect is Effect.UNKNOWN and not set(tried.suspects) & set(group):
        return chosen, first
    return chosen, tried


def smallest(problem: Problem[T], carrier: Sequence[T], likeliest: T) -> list[T]:
    """The last of the shortest start that carries is needed. So each needed change costs one binary search."""
    if _carries(problem, [likeliest], [list(carrier[: len(carrier) // 2 or 1])]):
        return [likeliest]
    needed: list[T] = []
    rest = list(carrier)  # with the needed ones, it always carries
    while rest and not (needed and _carries(problem, needed, [[*needed, *rest[: len(rest) // 2 or 1]]])):
        low, high = 0, len(rest)
        while high - low > 1:
            middle = (low + high) // 2
            guess = rest[: (low + middle) // 2] if middle - low > 1 else rest[: (middle + high) // 2]
            if _carries(problem, [*needed, *rest[:middle]], [[*needed, *guess]]):
                high = middle
            else:
                low = middle
        needed, rest = [rest[high - 1], *needed], rest[: high - 1]
    # One may have been needed only by another that has gone since, and two may need only each other.
    while len(needed) > 1:
        smaller = [[each] for each in needed] + [[each for each in needed if each != gone] for gone in needed]
        if not (found := next((each for each in smaller if _carries(problem, each, smaller)), None)):
            break
        needed = found
    return needed


def _carries(problem: Problem[T], chosen: list[T], upcoming: list[list[T]]) -> bool:
    return problem.ask(chosen, [each for each in upcoming if each != chosen]).effect is Effect.CARRIES


def in_groups(ranked: Sequence[T], first: int, most: int) -> list[list[T]]:
    """Small groups for the likeliest, and ever larger ones for the rest."""
    groups, start, size = [], 0, first
    while start < len(ranked):
        groups.append(list(ranked[start : start + size]))
        start += size
        size = min(start, most)
    return groups
