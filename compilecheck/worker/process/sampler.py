"""Samples where a slow compile spends its time, so that a timeout can say."""

import sys
import threading
import time
import traceback

from compilecheck.frames import Frame
from compilecheck.verdicts import stages
from compilecheck.worker import channel

INTERVAL = 0.25


def start() -> None:
    threading.Thread(target=_sample, name="compilecheck-sampler", daemon=True).start()


def _sample() -> None:
    now = time.monotonic()
    while True:
        time.sleep(INTERVAL)
        before, now = now, time.monotonic()
        if channel.current_phase() not in ("compiled", "backward"):
            continue
        # CUDA's backward runs, and so compiles, on a thread of its own: take the deepest stack.
        stacks = [
            [(frame.f_code.co_filename, frame.f_code.co_name) for frame, _ in traceback.walk_stack(top)]
            for top in sys._current_frames().values()
        ]
        frames = [Frame(path, 0, name) for path, name in reversed(max(stacks, key=len))]
        stage = stages.stage_of(frames)
        channel.add(
            samples=[[stage, stages.direction_of(frames)]], compile_seconds=(now - before) * (stage != "runtime")
        )
