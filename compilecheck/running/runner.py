"""Runs attempts on this machine. Ray runs one of these on each node."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Protocol

from compilecheck import machine
from compilecheck.running.connection import Cancelled, Facts, Job, Recipe, Worker


class Runner(Protocol):
    jobs: int  # how many attempts should run at once

    def gpu_count(self) -> int: ...

    def keeping_warm(self, recipe: Recipe) -> contextlib.AbstractContextManager[None]:
        """Start a warm parent now, and end it when nobody needs it any more."""

    def expect_fresh(self, recipe: Recipe, count: int) -> None:
        """Have new interpreters import torch ahead of need."""

    def run(self, recipe: Recipe, job: Job, fresh: bool, cancel: threading.Event) -> Facts: ...

    def close(self) -> None: ...


class GpuSlots:
    """Hands out the least busy GPU, and makes trials wait when every card is full."""

    def __init__(self, gpus: list[machine.Gpu]) -> None:
        self._gpus = gpus
        self._busy: Counter[str] = Counter()
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def take(self, only: int | None, cancel: threading.Event) -> Iterator[str]:
        allowed = self._gpus if only is None else [self._gpus[only]]
        with self._changed:
            while not (free := [gpu for gpu in allowed if self._busy[gpu.id] < gpu.slots]):
                if cancel.is_set():
                    raise Cancelled
                self._changed.wait(0.1)
            chosen = min(free, key=lambda gpu: self._busy[gpu.id] / gpu.slots).id
            self._busy[chosen] += 1
        try:
            yield chosen
        finally:
            with self._changed:
                self._busy[chosen] -= 1
                self._changed.notify_all()


class LocalRunner:
    def __init__(self, jobs: int | None = None) -> None:
        self.jobs = jobs or machine.default_jobs()
        self._memory = int(machine.memory() * 0.9)
        self._lock = threading.Lock()
        self._warm: dict[Recipe, Worker] = {}
        self._spare: dict[Recipe, list[Worker]] = {}
        self._users: Counter[Recipe] = Counter()
        self._slots: GpuSlots | None = None

    def gpu_count(self) -> int:
        return len(machine.gpus())

    @contextlib.contextmanager
    def keeping_warm(self, recipe: Recipe) -> Iterator[None]:
        self._parent(recipe)
        self._users[recipe] += 1
        try:
            yield
        finally:
            self._users[recipe] -= 1
            if not self._users[recipe]:
                self.release(recipe)

    def expect_fresh(self, recipe: Recipe, count: int) -> None:
        with self._lock:
            spare = self._spare.setdefault(recipe, [])
            spare += [Worker(recipe, fresh=True) for _ in range(count - len(spare))]

    def _parent(self, recipe: Recipe) -> Worker:
        with self._lock:
            if recipe in self._warm and not self._warm[recipe].alive:
                self._warm.pop(recipe).close()
            if recipe not in self._warm:
                self._warm[recipe] = Worker(recipe, fresh=False)
            return self._warm[recipe]

    def run(self, recipe: Recipe, job: Job, fresh: bool, cancel: threading.Event) -> Facts:
        job = job | {"memory_limit": job.get("memory_limit") or self._memory, "toolchain": str(recipe.toolchain)}
        with contextlib.ExitStack() as stack:
            if job.get("device") == "cuda" and "gpu" not in job:
                with self._lock:
                    slots = self._slots = self._slots or GpuSlots(machine.gpus())
                job["gpu"] = stack.enter_context(slots.take(job.get("gpu_index"), cancel))
            if not fresh:
                return self._parent(recipe).run(job, cancel)
            with self._lock:
                spare = self._spare.get(recipe)
                worker = spare.pop(0) if spare else Worker(recipe, fresh=True)
            stack.callback(worker.close)
            return worker.run(job, cancel)

    def release(self, recipe: Recipe) -> None:
        with self._lock:
            workers = [*self._spare.pop(recipe, []), *filter(None, [self._warm.pop(recipe, None)])]
        for worker in workers:
            worker.close()

    def close(self) -> None:
        for recipe in {*self._warm, *self._spare}:
            self.release(recipe)
