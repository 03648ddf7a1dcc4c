"""Lets an attempt that reads the clock have the machine to itself."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator

from compilecheck.running.connection import Cancelled


class AttemptQueue:
    """First come, first served, so that a stream of ordinary attempts cannot keep a timed one waiting."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[object] = deque()
        self._running: list[bool] = []  # for each attempt, whether it is to be alone

    @contextlib.contextmanager
    def take(self, alone: bool, cancel: threading.Event) -> Iterator[int]:
        """Gives the number of other attempts that are running."""
        with self._changed:
            self._waiting.append(ticket := object())
            try:
                while self._waiting[0] is not ticket or (self._running and (alone or any(self._running))):
                    if cancel.is_set():
                        raise Cancelled
                    self._changed.wait(0.1)
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()
            others = len(self._running)
            self._running.append(alone)
        try:
            yield others
        finally:
            with self._changed:
                self._running.remove(alone)
                self._changed.notify_all()
