"""Times each kind of compiled call against eager."""

import time
import timeit
from dataclasses import replace
from typing import Any

import torch

from compilecheck.protocol.jobs import Job
from compilecheck.protocol.timing import BLOCK_SECONDS, FEWEST_ROUNDS, TimeCalls, Timed
from compilecheck.worker import channel
from compilecheck.worker.devices.base import Device
from compilecheck.worker.hooks import frame_compiles
from compilecheck.worker.probes import Probes
from compilecheck.worker.timing import profiles
from compilecheck.worker.timing.repeater import CannotTime, Repeated, Repeater, compiles, warm_up, whole_snapshot

_SECONDS = 1.0  # of rounds, and four times as long if those leave the verdict open
_MOST_ROUNDS = 200
_PARALLEL_ELEMENTS = 1 << 16  # for each thread, which is enough for ATen to use them all


class Stopwatch(Repeater):
    def __init__(self, job: Job, device: Device, probes: Probes, wanted: TimeCalls) -> None:
        super().__init__(job, device, probes, wanted.backward, wanted.calls)

    def measure(self, name: str, inputs: str, original: Any, compiled: Any, roots: dict[str, Any]) -> None:
        if not self.job.device.takes_gpu and _threads_wait_for_cores():
            torch.set_num_threads(1)
            channel.warn("other programs kept the cores busy, so compiled and eager were both timed on one thread")
        with whole_snapshot(roots).on_copies() as leaves:
            eager = Repeated(self, "eager", original, roots, leaves.values())
            fast = Repeated(self, "compiled", compiled, roots, leaves.values())
            warm_up(fast, eager)
            compiled_so_far = compiles()
            timed = self._rounds(eager, fast)
            if compiles() != compiled_so_far:
                raise CannotTime("it was recompiled while it was being timed")
            before, after = (profiles.measure(step, self.job.device.takes_gpu) for step in (eager, fast))
        timed = replace(timed, eager_bytes=before.peak, compiled_bytes=after.peak, kernels=after.kernels)
        channel.send(replace(timed, function=name, inputs=inputs, caller=frame_compiles.users_line()))

    def _rounds(self, eager: Repeated, compiled: Repeated) -> Timed:
        from torch.utils.benchmark import Timer  # it synchronises the GPU, and takes long to import

        threads = torch.get_num_threads()  # its own default is one thread
        timers = [Timer("step()", globals={"step": step}, num_threads=threads) for step in (eager, compiled)]
        calls = [max(1, round(BLOCK_SECONDS / min(timer.timeit(1).median for _ in range(2)))) for timer in timers]
        seconds: tuple[list[float], list[float]] = ([], [])
        timed = Timed("", "", None, eager.differentiated, *seconds)
        started = time.monotonic()
        for effort in (1, 4):
            while (done := len(seconds[0])) < FEWEST_ROUNDS or (
                done < effort * _MOST_ROUNDS and time.monotonic() - started < effort * _SECONDS
            ):
                for side in (0, 1) if done % 2 else (1, 0):  # neither side always follows the other
                    seconds[side].append(timers[side].timeit(calls[side]).median)
            low, high = timed.interval
            if not low <= (self.job.limits.max_slowdown or 0) < high:
                break
        return timed


def _threads_wait_for_cores() -> bool:
    """Then each parallel loop waits for its last thread, and the side with more such loops would only seem slow."""
    threads = torch.get_num_threads()
    if threads == 1:
        return False
    values = torch.ones(threads * _PARALLEL_ELEMENTS, device="cpu")
    seconds = []
    for count in (1, threads):
        torch.set_num_threads(count)
        times = timeit.repeat(lambda: torch.sin(values), number=1, repeat=20)
        seconds.append(sorted(times)[-5])  # a slow one, but not the first call, which starts the threads
    return seconds[1] > 1.5 * seconds[0]
