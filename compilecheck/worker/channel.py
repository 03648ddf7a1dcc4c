"""How a process of a trial tells the monitor what happens: events, on a socket of its own."""

import faulthandler
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import NoReturn

from compilecheck.frames import Frame, user_frame
from compilecheck.protocol import messages
from compilecheck.protocol.events import Activity, Direction, Doubted, Event, Joined, NotCompared, Phase, Warned
from compilecheck.protocol.outcomes import Outcome, UserLine
from compilecheck.worker.view import sockets

SOCKET, ASSIGNMENT_FILE = "events", "assignment.json"  # in the trial's folder
DUMP_STACK = signal.SIGRTMAX - 5  # programs use the named signals: to Lightning, SIGUSR1 means to requeue the job


def stack_file(folder: str, pid: int) -> str:
    return f"{folder}/stack-{pid}"


class _Link:
    """One process's connection. A forked child makes its own, when it first has something to say."""

    def __init__(self, folder: str) -> None:
        self.folder, self.pid = folder, os.getpid()
        self.lock = threading.RLock()
        self.said: set[bytes] = set()
        self.socket = sockets.connect(folder, SOCKET)
        dump = os.open(stack_file(folder, self.pid), os.O_WRONLY | os.O_CREAT)
        faulthandler.enable(dump, all_threads=False)
        faulthandler.register(DUMP_STACK, dump)
        self.send(Joined(self.pid))

    def send(self, event: Event) -> None:
        line = messages.encode(event)
        with self.lock:
            if line not in self.said:
                self.socket.sendall(line)
            if event.keep == "distinct":
                self.said.add(line)


_link: _Link | None = None
_activities = [Activity()]
_before_finish: list[Callable[[Outcome], None]] = []


def connect(folder: str) -> None:
    global _link
    _link = _Link(folder)


def fall_silent() -> None:
    """For a fork whose fate is no part of the trial."""
    global _link
    _link = None


def send(event: Event) -> None:
    if _link and _link.pid != os.getpid():
        connect(_link.folder)
    if _link:  # the warm parent has nobody to tell
        _link.send(event)


def warn(text: str) -> None:
    send(Warned(text))


def not_compared(reason: str) -> None:
    """Record something that a pass does not cover."""
    send(NotCompared(reason))


def doubt(reason: str) -> None:
    """Record why this trial cannot be a pass."""
    send(Doubted(reason))


def current_phase() -> Phase:
    return _activities[-1].phase


def is_compiling() -> bool:
    return any(each.stage != "runtime" for each in _activities)


def phase(name: Phase) -> "_During":
    """Say whose code runs."""
    return _During(Activity(name, direction="backward" if name == "backward" else "forward"))


def stage(name: str, direction: Direction) -> "_During":
    """Say which stage of the compiler runs."""
    return _During(Activity(current_phase(), name, direction))


class _During:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity

    def __enter__(self) -> None:
        before = _activities[-1]
        _activities.append(self._activity)
        _announce(before)

    def __exit__(self, *_: object) -> None:
        before = _activities[-1]
        # Not always the last: the calls of several threads may overlap.
        del _activities[next(n for n, each in enumerate(_activities) if each is self._activity)]
        _announce(before)


def _announce(before: Activity) -> None:
    if (now := _activities[-1]) != before:
        send(Activity(now.phase, now.stage, now.direction, time.monotonic()))


def describe(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))


def before_finish(hear: Callable[[Outcome], None]) -> ExitStack:
    """Only the innermost listener hears of the outcome."""
    # Not a generator, which would be closed as soon as a process that never leaves the block drops it.
    listening = ExitStack()
    _before_finish.append(hear)
    listening.callback(_before_finish.remove, hear)
    return listening


def users_line() -> UserLine | None:
    """The innermost line of the user's that this thread is running."""
    frames = [Frame(each.filename, each.lineno or 0, each.name, each.line or "") for each in traceback.extract_stack()]
    caller = user_frame(frames)
    return caller and UserLine(*caller)


def current_test() -> str:
    """The one that the program's pytest is running, if any."""
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]


def conclude(outcome: Outcome) -> None:
    """Say how the attempt came out. Nothing that follows counts."""
    outcome = replace(outcome, caller=users_line(), test=current_test())
    for hear in _before_finish[-1:]:
        hear(outcome)
    send(outcome)


def finish(outcome: Outcome) -> NoReturn:
    """End the program here. If its writes are real, it unwinds as after Ctrl-C, once the attempt is decided."""
    conclude(outcome)
    if _link is None:
        os._exit(0)
    thread = threading.current_thread()
    if thread is threading.main_thread():  # a launcher may pass another interrupt on to us
        signal.signal(signal.SIGINT, lambda *_: None)
    with suppress(BaseException):  # the monitor kills us, or hangs up. Until then, other ranks must not find us gone
        _link.socket.recv(1)
    # A thread of torch's own hands the exception to the one that is waiting for it.
    if thread is not threading.main_thread() and not isinstance(thread, threading._DummyThread):
        os.kill(os.getpid(), signal.SIGINT)
    raise KeyboardInterrupt
