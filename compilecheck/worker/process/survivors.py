"""The processes of a trial that are still alive when its outcome is known."""

import contextlib
import os
import time
from collections.abc import Collection, Iterable
from typing import NamedTuple

from compilecheck.worker import descendants

_IDLE_SECONDS = 5
_WORK_SECONDS = 0.25  # of the processor within that time: a server or a loop that only polls stays below this


class State(NamedTuple):
    parent: int
    group: int
    session: int
    cpu_seconds: float
    waits_for_disk: bool


def living(outsiders: Iterable[int]) -> dict[int, State]:
    """Our descendants, and those of the others that are alive."""
    found = {}
    for pid in {*descendants.descendants(), *outsiders}:
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
            if fields[0] != b"Z":
                found[pid] = State(int(fields[1]), int(fields[2]), int(fields[3]), seconds, fields[0] == b"D")
    return found


def in_foreground(processes: dict[int, State], group: int, spared: Collection[int]) -> list[int]:
    """Those that Ctrl-C would reach, and those that a daemon has started. A spared process ends its own children.

    torchrun puts each rank in another group and passes the signal on. A second one would cut the unwinding short.
    """
    found = []
    for pid, state in processes.items():
        ancestor = pid
        while ancestor in processes and ancestor not in spared:
            ancestor = processes[ancestor].parent
        if ancestor not in spared and (state.group == group or ancestor != os.getpid()):
            found.append(pid)
    return found


def send(number: int, pids: Iterable[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


class Patience:
    """A child that saves or compiles is waited for. A server that idles would never end."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._before: dict[int, State] = {}

    def lasts_for(self, processes: dict[int, State]) -> bool:
        now = time.monotonic()
        if not self._before or any(self._has_worked(pid, state) for pid, state in processes.items()):
            self._since, self._before = now, processes
        return bool(processes) and now - self._since < _IDLE_SECONDS

    def _has_worked(self, pid: int, state: State) -> bool:
        if pid not in self._before:
            return state.cpu_seconds > _WORK_SECONDS
        return state.waits_for_disk or state.cpu_seconds - self._before[pid].cpu_seconds > _WORK_SECONDS
