"""How a trial tells its monitor what happens: facts, as JSON lines on a pipe of their own.

Facts are sent as they become known, so a crash or a kill keeps all that came before.
"""

import json
import os
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

PROTOCOL = 1
Job = dict[str, Any]

_lock = threading.Lock()
_fd = -1
_owner = 0
_phases = ["script"]


def connect(fd: int) -> None:
    global _fd, _owner
    _fd, _owner = fd, os.getpid()


def _send(verb: str, facts: dict[str, Any]) -> None:
    if os.getpid() != _owner:  # the warm parent, or a process that the target forked
        return
    data = json.dumps([verb, facts], default=str).encode() + b"\n"
    with _lock:
        while data:
            data = data[os.write(_fd, data) :]


def state(**facts: Any) -> None:
    """Set facts."""
    _send("set", facts)


def add(**facts: Any) -> None:
    """Add to counts, or extend lists."""
    _send("add", facts)


def warn(text: str) -> None:
    add(warnings=[text])


def doubt(reason: str) -> None:
    """Record why this trial cannot be a pass."""
    add(doubts=[reason])


def current_phase() -> str:
    return _phases[-1]


@contextmanager
def phase(name: str) -> Iterator[None]:
    """Say whose code runs, so that a crash or a hang is laid at the right door."""
    _phases.append(name)
    state(phase=name, phase_since=time.monotonic())
    try:
        yield
    finally:
        _phases.pop()
        state(phase=_phases[-1], phase_since=time.monotonic())


def describe(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))


def finish(outcome: str, **facts: Any) -> NoReturn:
    """End the trial at once: an exception could be caught by the target."""
    callers = [tuple(frame) for frame in traceback.extract_stack()]
    state(outcome=outcome, callers=callers, **facts)
    os._exit(0)
