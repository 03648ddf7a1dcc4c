"""How long a compiled call takes beside its eager run."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from compilecheck.protocol.events import Event
from compilecheck.protocol.outcomes import UserLine
from compilecheck.protocol.probes import Probe

_RISK = 0.001  # that the true median lies outside its interval
FEWEST_ROUNDS = 12  # with fewer, not even the two extreme rounds give that confidence
BLOCK_SECONDS = 0.001  # shorter than a time slice, so that even on a busy machine some blocks run undisturbed


@dataclass(frozen=True)
class TimeCalls(Probe):
    """Compare no values, and time each compiled function against eager."""

    backward: bool  # the program differentiates its compiled calls
    calls: int | None = None  # the program is ended after this many


@dataclass(frozen=True)
class NotTimed(Event):
    reason: str


@dataclass(frozen=True)
class Timed(Event):
    function: str
    inputs: str
    caller: UserLine | None
    backward: bool
    eager: Sequence[float]  # seconds for one call, in each round
    compiled: Sequence[float]
    eager_bytes: int | None = None
    compiled_bytes: int | None = None
    kernels: Mapping[str, float] = field(default_factory=dict)  # each one's share of the compiled call's time

    @property
    def ratio(self) -> float:
        return statistics.median(compiled / eager for compiled, eager in zip(self.compiled, self.eager))

    @property
    def interval(self) -> tuple[float, float]:
        return ratio_interval(self.eager, self.compiled)


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """The sign test's interval, which assumes nothing about the shape of the noise."""
    ordered, count = sorted(values), len(values)
    spare, outside = 0, 1 + count  # the ways in which at most `spare` + 1 of the values lie on one side
    while 2 * outside / 2**count <= _RISK:
        spare += 1
        outside += math.comb(count, spare + 1)
    return ordered[spare], ordered[-1 - spare]


def ratio_interval(base: Sequence[float], other: Sequence[float]) -> tuple[float, float]:
    """For the median ratio of two sides' times, round by round.

    A busy machine can hinder one side in most rounds, so it is widened to hold the ratio of the fastest rounds.
    """
    low, high = median_interval([theirs / ours for ours, theirs in zip(base, other)])
    fastest = min(other) / min(base)
    return min(low, fastest), max(high, fastest)
