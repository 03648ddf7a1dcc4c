"""Lets the compiled calls of several threads run one at a time: a replay swaps state that they may share."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Literal

import torch

from compilecheck.protocol.events import Phase
from compilecheck.worker import channel

Mode = Literal["eager", "compiled", "ours"]  # the last is for compiled code that is not the program's, and for twins
_PATIENCE = 1.0  # a thread that uses no processor for so long may be waiting for the very thread that waits for it
_BUSY = 0.002


def in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() != -1


class _Inside(threading.local):
    mode: Mode | None = None


class Turns:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holder: int | None = None
        self._inside = _Inside()
        self._lent: Mode | None = None
        self._replays = 0
        self.interruptions = 0  # how often a call went ahead while another was waiting in its middle

    @property
    def mode(self) -> Mode | None:
        """How the call runs that this thread is inside, if it is inside one."""
        return self._inside.mode or (self._lent if self._lent and in_backward_pass() else None)

    @contextlib.contextmanager
    def running(self, mode: Mode, phase: Phase) -> Iterator[None]:
        outer, self._inside.mode = self._inside.mode, mode
        self._replays += mode == "eager"
        try:
            with channel.phase(phase):
                yield
        finally:
            self._inside.mode = outer
            self._replays -= mode == "eager"

    @contextlib.contextmanager
    def lending_mode(self) -> Iterator[None]:
        """Surrounds a backward pass inside a call. On a GPU, other threads do its work."""
        outer, self._lent = self._lent, self.mode
        try:
            yield
        finally:
            self._lent = outer

    @contextlib.contextmanager
    def taken(self) -> Iterator[bool]:
        """Yields whether the call may be replayed."""
        try:
            yield self.take()
        finally:
            with self._changed:
                if self._holder == threading.get_ident():
                    self._holder = None
                    self._changed.notify_all()

    def take(self) -> bool:
        me = threading.get_ident()
        with self._changed:
            while (holder := self._holder) not in (None, me):
                used = _processor_time(holder)
                moved = self._changed.wait_for(lambda: self._holder != holder, _PATIENCE)
                if not moved and not channel.is_compiling() and _processor_time(holder) - used < _BUSY:
                    self.interruptions += 1
                    if self._replays:
                        return False
                    break
            self._holder = me
            return True


def work_of_other_threads() -> float:
    """It stays the same for as long as they all wait."""
    return sum(_processor_time(each.ident) for each in threading.enumerate() if each is not threading.current_thread())


def _processor_time(thread: int | None) -> float:
    # A forked child inherits the holder, but not its thread.
    alive = any(each.ident == thread for each in threading.enumerate())
    with contextlib.suppress(OSError):  # it has just ended
        return time.clock_gettime(time.pthread_getcpuclockid(thread)) if thread and alive else 0
    return 0
