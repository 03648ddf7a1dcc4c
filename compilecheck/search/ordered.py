"""Finds where a label changes along a sequence, such as torch builds or compiler steps."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from compilecheck.search.answers import Answer

# Where several failures are followed at once, each one's signature stands for its `Answer.SAME`.
Label = Answer | str
Probe = Callable[[list[int]], list[Label]]


@dataclass(frozen=True)
class LabelChange:
    """Any positions between the two have no verdict, or were never reached."""

    before: int
    after: int


def changes(seen: dict[int, Label]) -> list[LabelChange]:
    known = sorted(position for position, label in seen.items() if label is not Answer.UNKNOWN)
    return [LabelChange(a, b) for a, b in itertools.pairwise(known) if seen[a] != seen[b]]


def explore(probe: Probe, count: int, seen: dict[int, Label], width: int = 1, looks: int = 0) -> None:
    """Fill in `seen` until every change is as narrow as verdicts allow.

    Equal ends prove nothing about the middle, so up to `looks` further probes go to the widest
    stretches between equal labels. `seen` is the caller's, so an exception from `probe` loses nothing.
    """
    while True:
        wanted = _ends(count, seen) or [
            position for change in changes(seen) for position in _spaced(change.before, change.after, seen, width)
        ]
        if not wanted and looks:
            gaps = sorted(itertools.pairwise(sorted(seen)), key=lambda gap: gap[0] - gap[1])
            wanted = _spaced(*gaps[0], seen, 1) if gaps else []
            looks -= 1
        if not wanted:
            return
        seen.update(zip(wanted, probe(wanted)))


def _ends(count: int, seen: dict[int, Label]) -> list[int]:
    """The outermost position on each side that may yet give a verdict, if it is untried."""
    sides = (range(count), reversed(range(count)))
    ends = (next((n for n in side if seen.get(n) is not Answer.UNKNOWN), None) for side in sides)
    return [n for n in dict.fromkeys(ends) if n is not None and n not in seen]


def _spaced(low: int, high: int, seen: dict[int, Label], count: int) -> list[int]:
    untried = [position for position in range(low + 1, high) if position not in seen]
    return list(dict.fromkeys(untried[len(untried) * k // (count + 1)] for k in range(1, count + 1))) if untried else []
