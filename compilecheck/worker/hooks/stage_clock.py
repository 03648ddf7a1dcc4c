"""Reports which stage of the compiler is running, so that a timeout can say where the time went.

torch announces each step that it times. The announcing thread reads its own stack: reading another thread's,
as a sampler would, can crash the interpreter.
"""

import sys
import threading
import traceback
from typing import Any

from compilecheck import stages
from compilecheck.frames import Frame
from compilecheck.worker import channel
from compilecheck.worker.patches import Patches


class _OpenSteps(threading.local):
    def __init__(self) -> None:
        self.stack: list[tuple[str, Any]] = []


def install(patches: Patches) -> None:
    from torch._dynamo.utils import ChromiumEventLogger

    steps = _OpenSteps()

    def start(_logger: Any, name: str, *_: Any, **__: Any) -> None:
        codes = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
        frames = [Frame(code.co_filename, 0, code.co_name) for code in reversed(codes)]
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
