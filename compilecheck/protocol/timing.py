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
    def _ratios(self) -> list[float]:
        return sorted(compiled / eager for compiled, eager in zip(self.compiled, self.eager))

    @property
    def ratio(self) -> float:
        return statistics.median(self._ratios)

    @property
    def interval(self) -> tuple[float, float]:
        """The sign test's interval for the median ratio, which assumes nothing about the shape of the noise.

        A busy machine can hinder one side in most rounds, so it is widened to hold the ratio of the fastest rounds.
        """
        ratios, rounds = self._ratios, len(self.eager)
        spare = 0
        while 2 * sum(math.comb(rounds, k) for k in range(spare + 2)) / 2**rounds <= _RISK:
            spare += 1
        fastest = min(self.compiled) / min(self.eager)
        return min(ratios[spare], fastest), max(ratios[-1 - spare], fastest)
