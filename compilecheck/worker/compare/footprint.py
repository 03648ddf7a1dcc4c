"""Follows a program from call to call: when it last compiled, and how much memory it has held since."""

import ctypes
import gc
import time
from collections import Counter
from typing import Any

import torch
from torch.utils import _pytree as pytree

from compilecheck.protocol import memory
from compilecheck.protocol.caches import LastCompile
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.memory import MemoryInUse, Reading, ReadMemory
from compilecheck.protocol.outcomes import Finished
from compilecheck.worker import channel
from compilecheck.worker.compare.context import is_capturing
from compilecheck.worker.compare.replay import name_of, owner_of
from compilecheck.worker.compare.schedule import Schedule, shape_of

_FIRST_STEP = 4  # before it, CUDA graphs are recorded and optimisers make their state
_SPACING = 1.25  # so a million steps take sixty readings


class _HeapFigures(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "free", "top")
    ]


def _heap_bytes() -> int:
    """What malloc has handed out. The resident size would also count what it has merely not given back."""
    if not (read := getattr(ctypes.CDLL(None), "mallinfo2", None)):  # glibc has it from 2.33
        return 0
    read.restype = _HeapFigures
    figures = read()
    return figures.uordblks + figures.hblkhd


def _read(call: int, step: int) -> Reading:
    return Reading(call, step, _heap_bytes(), torch.cuda.memory_allocated() if torch.cuda.is_initialized() else 0)


class Footprint:
    """A compile or a new shape rightly takes memory that eager mode does not, so the steps count from the last one.

    All readings are taken before calls of one function, and so at the same point of a step.
    """

    def __init__(self, job: Job, schedule: Schedule) -> None:
        self._schedule = schedule
        self._wanted = next((probe.calls for probe in job.probes if isinstance(probe, ReadMemory)), None)
        self._follows = job.role == "compared" and not job.device.emulated
        self._calls = self._longest = 0
        self._compiling_call: int | None = None
        self._shapes: set[Any] = set()
        self._start_over()

    def _start_over(self) -> None:
        self._steps: Counter[int] = Counter()
        self._readings: list[Reading] = []
        self._leader: int | None = None
        self._next_step = _FIRST_STEP

    def compiles(self, call: int) -> None:
        self._compiling_call = call
        channel.send(LastCompile(call))

    def before_call(self, original: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self._calls += 1
        if self._wanted and self._calls in self._wanted:
            gc.collect()
            self._readings.append(_read(self._calls, self._calls))
            self._send(original, args)
            if self._calls == self._wanted[-1]:
                channel.finish(Finished())
        elif self._follows:
            self._follow(original, args, kwargs)

    def _follow(self, original: Any, args: Any, kwargs: dict[str, Any]) -> None:
        function = id(self._schedule.record_of(original))
        with torch._C.DisableTorchFunction():
            shape = (function, shape_of(pytree.tree_leaves((args, kwargs))))
        if self._compiling_call or shape not in self._shapes:
            self._shapes.add(shape)
            self._start_over()
        if self._compiling_call:
            channel.send(LastCompile(self._compiling_call, time.monotonic()))
            self._compiling_call = None
        self._steps[function] += 1
        if (step := self._steps[function]) < self._next_step or is_capturing():
            return
        if function != self._leader:
            self._leader, self._readings = function, []
        self._next_step = max(step + 1, round(step * _SPACING))
        self._readings.append(_read(self._calls, step))
        if any(memory.growth(self._readings, store) for store in memory.STORES):
            gc.collect()  # only now, since it is slow. If the growth was garbage, the reading falls
            self._readings[-1] = _read(self._calls, step)
        if step > self._longest and len(self._readings) >= memory.WINDOW:
            self._longest = step
            self._send(original, args)

    def _send(self, original: Any, args: Any) -> None:
        channel.send(MemoryInUse(self._readings, name_of(owner_of(original, args)), channel.users_line()))
