"""The time and the trials that the user has allowed a run."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass


class OutOfBudget(Exception):
    """They are used up."""


@dataclass
class Budget:
    deadline: float | None = None  # by the monotonic clock
    trials: int | None = None  # that are left

    def take_trial(self) -> float | None:
        """Returns the seconds that the trial may take, if they are limited."""
        seconds = None if self.deadline is None else self.deadline - time.monotonic()
        if self.trials == 0 or (seconds is not None and seconds <= 0):
            raise OutOfBudget
        if self.trials is not None:
            self.trials -= 1
        return seconds

    @contextlib.contextmanager
    def share(self, share: float) -> Iterator[None]:
        """Keeps one step from using up the time of those after it."""
        deadline = self.deadline
        if deadline:
            self.deadline = time.monotonic() + share * max(0, deadline - time.monotonic())
        try:
            yield
        finally:
            self.deadline = deadline
