"""Finds the line whose change to Python's state a compiled call has lost, by bisection over an eager replay."""

import bisect
import contextlib
import linecache
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from compilecheck.frames import Frame
from compilecheck.protocol.faults import Blame
from compilecheck.protocol.outcomes import Discrepancy, UserLine
from compilecheck.worker.compare.call_evidence import CallEvidence
from compilecheck.worker.compare.replay import Call
from compilecheck.worker.compare.results import Results


def blame(discrepancy: Discrepancy, got: Results, evidence: CallEvidence) -> Blame | None:
    call, before = evidence.call, evidence.call.snapshot.facts
    lost = (path for path, fact in evidence.eager.facts.items() if got.facts.get(path) == before.get(path) != fact)
    path = next((each for each in lost if discrepancy.detail.startswith(f"{evidence.shown(each)}: ")), None)
    if path is None or evidence.cotangents is not None:
        return None
    steps: list[Frame | None] = []
    call.replay(call.function, None, _stepping(lambda number, running: steps.append(running)))
    first = bisect.bisect(range(len(steps)), False, key=lambda step: _fact_at(call, path, step) != before.get(path))
    if not 0 < first < len(steps) or not (frame := steps[first - 1]):
        return None
    line = UserLine(*frame[:3], linecache.getline(frame.path, frame.line).strip())
    return Blame(None, f"In eager mode `{line.source}` makes this change, and the compiled call loses it.", line)


def _fact_at(call: Call, path: str, step: int) -> Any:
    seen = {}

    def look(number: int, running: Frame | None) -> None:
        if number == step:
            seen.update(call.facts())

    call.replay(call.function, None, _stepping(look))
    return seen.get(path)


def _users(frame: FrameType | None) -> Frame | None:
    own = frame and Frame(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
    return own if own and own.is_users else None


@contextlib.contextmanager
def _stepping(look: Callable[[int, Frame | None], None]) -> Iterator[None]:
    """Between any two lines of the user's, `look` gets the number of that step and the line that runs next."""
    running: list[FrameType] = []
    count = 0

    def step(frame: FrameType, event: str, _: Any) -> Any:
        nonlocal count
        if event == "call" and not _users(frame):
            return None
        if event == "call":
            running.append(frame)
        elif event == "return":
            running.pop()
        look(count, _users(running[-1]) if running else None)
        count += 1
        return step

    earlier = sys.gettrace()
    sys.settrace(step)
    try:
        yield
    finally:
        sys.settrace(earlier)
