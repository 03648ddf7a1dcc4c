"""Samples where a slow compile spends its time, so that a timeout can say."""

import sys
import threading
import time
import traceback

from compilecheck.signatures import stages
from compilecheck.signatures.frames import Frame
from compilecheck.worker import channel

INTERVAL = 0.25


def start() -> None:
    # A raw daemon: the target's own threads and hooks see nothing of it but its name.
    threading.Thread(target=_sample, name="compilecheck-sampler", daemon=True).start()


def _sample() -> None:
    while True:
        time.sleep(INTERVAL)
        if channel.current_phase() not in ("compiled", "backward"):
            continue
        # CUDA's backward runs, and so compiles, on a thread of its own: take the deepest stack.
        stacks = [
            [(frame.f_code.co_filename, frame.f_code.co_name) for frame, _ in traceback.walk_stack(top)]
            for top in sys._current_frames().values()
        ]
        frames = [Frame(path, 0, name) for path, name in reversed(max(stacks, key=len))]
        channel.add(samples=[[stages.stage_of(frames), stages.direction_of(frames)]])
