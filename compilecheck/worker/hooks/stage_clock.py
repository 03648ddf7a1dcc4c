"""Reports which stage of the compiler is running, so that a timeout can say where the time went.

torch announces each step that it times. The announcing thread reads its own stack: reading another thread's,
as a sampler would, can crash the interpreter.
"""

import functools
import sys
import threading
from types import FrameType
from typing import Any

from compilecheck import stages
from compilecheck.frames import Frame
from compilecheck.worker import channel
from compilecheck.worker.patches import Patches


class _OpenSteps(threading.local):
    def __init__(self) -> None:
        self.stack: list[tuple[str, Any]] = []


@functools.lru_cache(8192)
def _frame_of(path: str, function: str) -> Frame:
    return Frame(path, 0, function)


def _stack() -> list[Frame]:
    """Without line numbers, which are slow to look up. A small compile announces a hundred steps."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame:
        frames.append(_frame_of(frame.f_code.co_filename, frame.f_code.co_name))
        frame = frame.f_back
    return frames[::-1]


def install(patches: Patches) -> None:
    from torch._dynamo.utils import ChromiumEventLogger

    steps = _OpenSteps()

    def start(_logger: Any, name: str, *_: Any, **__: Any) -> None:
        frames = _stack()
        # The partitioner is timed by its caller, so the stack does not show it yet.
        stage = "partitioner" if name.endswith("_partition") else stages.stage_of(frames)
        steps.stack.append((name, during := channel.stage(stage, stages.direction_of(frames))))
        during.__enter__()

    def end(_logger: Any, name: str, *_: Any, **__: Any) -> None:
        while any(name == opened for opened, _ in steps.stack):
            opened, during = steps.stack.pop()
            during.__exit__()
            if opened == name:
                break

    patches.before(ChromiumEventLogger, "log_event_start", start)
    patches.before(ChromiumEventLogger, "log_event_end", end)
