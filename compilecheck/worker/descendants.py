"""Finds, measures and ends the descendants of this process. Linux only."""

import contextlib
import ctypes
import os
import signal

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_STAT_BYTES = 2048


def adopt_orphans() -> None:
    """Keep daemons that a descendant leaves behind in our tree, where we can end them."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_with_parent() -> None:
    """For a process that would otherwise wait for ever once its parent has been killed."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def descendants() -> dict[int, int]:
    """Each descendant's id and resident bytes."""
    children: dict[int, list[tuple[int, int]]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
            fields = file.read(_STAT_BYTES).rpartition(b")")[2].split()
            children.setdefault(int(fields[1]), []).append((int(name), int(fields[21])))
    found: dict[int, int] = {}
    parents = [os.getpid()]
    while parents:
        for pid, pages in children.pop(parents.pop(), []):
            found[pid] = pages * os.sysconf("SC_PAGE_SIZE")
            parents.append(pid)
    return found


def end_descendants() -> None:
    while found := descendants():
        for pid in found:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for pid in found:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
