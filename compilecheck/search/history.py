"""Bisects a history in which some commits cannot run, over an injected predicate."""

import itertools
from collections.abc import Callable

from compilecheck.search.carriers import Effect

# Whether the history up to each position carries the difference.
Probe = Callable[[list[int]], list[Effect]]


def narrow(probe: Probe, last: int, width: int, most: int) -> tuple[int, int]:
    """The closest positions without and with the difference. Position 0 is known to lack it, and `last` to have it.

    Commits that cannot run come in stretches, so each probe goes as far from all earlier ones as it can.
    """
    low, high, skipped = 0, last, set[int]()
    while len(skipped) < most and (wanted := _spread(low, high, skipped, width)):
        for position, effect in zip(wanted, probe(wanted)):
            if effect is Effect.UNKNOWN:
                skipped.add(position)
            elif low < position < high:
                low, high = (low, position) if effect is Effect.CARRIES else (position, high)
    return low, high


def _spread(low: int, high: int, skipped: set[int], count: int) -> list[int]:
    edges = [low, *sorted(each for each in skipped if low < each < high), high]
    start, stop = max(itertools.pairwise(edges), key=lambda gap: gap[1] - gap[0])
    spaced = {start + (stop - start) * part // (count + 1) for part in range(1, count + 1)}
    return sorted(spaced - {start})
