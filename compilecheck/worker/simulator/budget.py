"""A limit on simulation, so that a large program is given up and never taken for one that hangs."""

import contextlib
import math
import time
from collections.abc import Iterator

from compilecheck.worker.simulator.errors import CannotSimulate

# Work is counted in values computed. Starting an operation costs about as much as this many.
_OPERATION = 50_000
_DEFAULT_WORK = 50 * 10**9


class Allowance:
    """`seconds` counts only the time inside launches. It is for machines too slow to do all the work in time."""

    def __init__(self, work: float = _DEFAULT_WORK, seconds: float = math.inf) -> None:
        self.work, self.spent = work, 0
        self.seconds, self._deadline = seconds, math.inf

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._deadline = time.monotonic() + self.seconds
        try:
            yield
        finally:
            self.seconds = self._deadline - time.monotonic()

    def spend(self, values: int) -> None:
        self.spent += values + _OPERATION
        self.expect(0)

    def expect(self, more: float) -> None:
        """Give up now if that much more work would not fit."""
        if self.spent + more > self.work:
            raise CannotSimulate("the kernels are more work than the simulator's budget allows; try smaller sizes")
        if time.monotonic() > self._deadline:
            raise CannotSimulate("simulating the kernels takes too much of the trial's time; raise --timeout")
