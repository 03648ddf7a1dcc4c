"""Decides which calls are compared, so that checking a long program costs only a small share of its time."""

import contextlib
import inspect
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from compilecheck.protocol.jobs import Job

_FIRST_CALLS = 3  # a CUDA graph is warmed up, then recorded, and only then replayed
_FREE_SECONDS = 5.0
_SHARE = 0.05


@dataclass
class Record:
    """What is known of one compiled function."""

    owed: int = _FIRST_CALLS  # its next calls that are compared at any cost
    spent: float = 0
    right_sizes: set[Any] = field(default_factory=set)  # of the arguments of the calls that were right
    warned: set[str] = field(default_factory=set)
    rounding: dict[Any, float] = field(default_factory=dict)

    def got_new_graph(self) -> None:
        self.owed = _FIRST_CALLS


class Schedule:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._records: dict[Any, Record] = {}
        self._free = _FREE_SECONDS
        self._thinning_since = 0.0

    def record_of(self, function: Any) -> Record:
        """A function that is compiled again and again, or a method that is bound anew, keeps its record."""
        if inspect.ismethod(function):
            key = (id(function.__self__), id(function.__func__))
        else:
            key = (0, id(getattr(function, "__code__", function)))
        return self._records.get(key) or self._records.setdefault(key, Record())

    def wants(self, record: Record, number: int) -> bool:
        if record.owed or self._free > 0 or self._job.every_call or number == self._job.suspect_call:
            return True
        # Each function has a share of its own, or the first in a step would take all.
        return record.spent < _SHARE * (time.monotonic() - self._thinning_since) / len(self._records)

    @contextlib.contextmanager
    def charging(self, record: Record, owed: bool) -> Iterator[None]:
        """Surrounds our own work on a call."""
        start = time.monotonic()
        try:
            yield
        finally:
            now = time.monotonic()
            if not owed and self._free > 0:
                self._free, self._thinning_since = self._free - (now - start), now
            elif not owed:
                record.spent += now - start
