"""Runs attempts on this machine. Ray runs one of these on each node."""

import contextlib
import os
import shutil
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from compilecheck import folders, machine
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.caches import KeepCaches
from compilecheck.protocol.jobs import Assignment, Job, Task
from compilecheck.protocol.outcomes import BrokenInstall
from compilecheck.protocol.timing import TimeCalls
from compilecheck.protocol.turns import TakeTurns
from compilecheck.running.connection import Cancelled, Listener, Worker, WorkerSpec
from compilecheck.running.piped_input import PipedInput
from compilecheck.running.turns import AttemptQueue

_MOST_THREADS = 32  # as in torch
_TRIES = 4  # of an attempt whose worker dies


class Runner(Protocol):
    jobs: int  # how many attempts should run at once

    def gpu_count(self) -> int: ...

    def keeping_warm(self, spec: WorkerSpec) -> contextlib.AbstractContextManager[None]:
        """Start a warm parent now, and end it when nobody needs it any more."""

    def expect_fresh(self, spec: WorkerSpec, count: int) -> None:
        """Have new interpreters import torch ahead of need."""

    def run(self, spec: WorkerSpec, task: Task, fresh: bool, cancel: threading.Event) -> Attempt: ...

    def close(self) -> None: ...


class GpuSlots:
    """Hands out the least busy GPU, and makes trials wait when every card is full."""

    def __init__(self, gpus: list[machine.VisibleGpu]) -> None:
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


@dataclass(frozen=True)
class Terminal:
    """What ties the trials on this machine to the user who started them."""

    listen: Listener = lambda news: None
    echo: bool = False
    stdin: PipedInput | None = None


class LocalRunner:
    """Owns every worker on this machine. `run` may be called from many threads.

    A spec has at most one warm parent, which is started again if it has died. An attempt whose worker is lost is run
    again, so that the caller sees "lost" only after `_TRIES` of them. `close` leaves no process and no folder behind.
    """

    def __init__(self, jobs: int | None = None, remote: bool = False, terminal: Terminal | None = None) -> None:
        machine.require_linux()
        self._terminal = terminal or Terminal()
        self._remote = remote  # the controller is on another machine
        self.jobs = jobs or machine.default_jobs()
        self._memory = int(machine.memory() * 0.9)
        self._lock = threading.Lock()
        self._warm: dict[WorkerSpec, Worker] = {}
        self._spare: dict[WorkerSpec, list[Worker]] = {}
        self._users: Counter[WorkerSpec] = Counter()
        self._slots: GpuSlots | None = None
        self._queue = AttemptQueue()
        self._kernels: dict[str, Path] = {}  # for each torch build

    def gpu_count(self) -> int:
        return len(machine.gpus())

    @contextlib.contextmanager
    def keeping_warm(self, spec: WorkerSpec) -> Iterator[None]:
        if spec.imports_torch:
            self._parent(spec)
        self._users[spec] += 1
        try:
            yield
        except Exception:
            self._leave(spec)
            raise
        self._leave(spec)  # not after Ctrl-C, which the trials must hear of before `close` kills them

    def _leave(self, spec: WorkerSpec) -> None:
        self._users[spec] -= 1
        if not self._users[spec]:
            self.release(spec)

    def expect_fresh(self, spec: WorkerSpec, count: int) -> None:
        if count and (cold := _cold_parent(spec)):
            self._parent(cold)
            return
        with self._lock:
            spare = self._spare.setdefault(spec, [])
            spare += [Worker(spec, fresh=True) for _ in range(count - len(spare))]

    def _parent(self, spec: WorkerSpec) -> Worker:
        with self._lock:
            if spec in self._warm and self._warm[spec].has_ended():
                self._warm.pop(spec).close()
            if spec not in self._warm:
                self._warm[spec] = Worker(spec, fresh=False)
            return self._warm[spec]

    def run(
        self, spec: WorkerSpec, task: Task, fresh: bool, cancel: threading.Event, gpu: str | None = None
    ) -> Attempt:
        with contextlib.ExitStack() as stack:
            others = stack.enter_context(self._queue.take(_reads_the_clock(task), cancel))
            if isinstance(task, Job) and task.device.takes_gpu and _takes_turns(task):
                gpu = machine.gpus()[task.gpu_index or 0].id  # they wait for each other, so none may wait for a slot
            if isinstance(task, Job) and task.device.takes_gpu and gpu is None:
                with self._lock:
                    slots = self._slots = self._slots or GpuSlots(machine.gpus())
                gpu = stack.enter_context(slots.take(task.gpu_index, cancel))
                if not spec.imports_torch and task.gpu_index is None:  # a command may want a GPU for each rank
                    gpu = None
            assignment = self._assignment(spec, task, fresh, gpu, is_alone=not others)
            if fresh and (cold := _cold_parent(spec)):
                spec, fresh = cold, False
            run = self._run_fresh if fresh or not spec.imports_torch else self._run_forked
            stdin = self._terminal.stdin if isinstance(task, Job) else None
            for _ in range(_TRIES):
                with stdin.served() if stdin else contextlib.nullcontext() as pipe:
                    attempt = run(spec, replace(assignment, stdin=pipe), cancel)
                if _has_damaged_bytecode(attempt):
                    shutil.rmtree(folders.bytecode(), ignore_errors=True)
                    self.release(spec)
                elif attempt.stopped != "lost":
                    break
            return attempt

    def _assignment(self, spec: WorkerSpec, task: Task, fresh: bool, gpu: str | None, is_alone: bool) -> Assignment:
        # A fresh trial rests on no other, and a timed one has to do all its work.
        shares_kernels = isinstance(task, Job) and not (fresh or _reads_the_clock(task) or _has_own_caches(task))
        threads = 1
        # A lone trial compiles as the user's own run does. Their memory limit is not meant for compilers.
        if is_alone and not task.memory_limit:
            own = os.environ.get("TORCHINDUCTOR_COMPILE_THREADS", "")
            threads = int(own) if own.isdigit() else min(self.jobs, _MOST_THREADS)
        return Assignment(
            task,
            str(spec.toolchain),
            task.memory_limit or self._memory,
            gpu,
            echo=self._terminal.echo and isinstance(task, Job) and not task.is_quiet,
            shipped=self._remote,
            built_kernels=self._kernels_of(spec) if shares_kernels else None,
            compile_threads=threads,
        )

    def _kernels_of(self, spec: WorkerSpec) -> str:
        with self._lock:
            if spec.build not in self._kernels:
                self._kernels[spec.build] = folders.for_this_run("kernels")
            return str(self._kernels[spec.build])

    def _run_forked(self, spec: WorkerSpec, assignment: Assignment, cancel: threading.Event) -> Attempt:
        parent = self._parent(spec)
        attempt = parent.run(assignment, cancel, self._terminal.listen)
        if attempt.stopped == "lost":  # a parent that was killed takes a moment to be seen as gone
            parent.has_ended(wait=2)
        return attempt

    def _run_fresh(self, spec: WorkerSpec, assignment: Assignment, cancel: threading.Event) -> Attempt:
        with self._lock:
            spare = self._spare.get(spec)
            worker = spare.pop(0) if spare else Worker(spec, fresh=True)
        with contextlib.closing(worker):
            return worker.run(assignment, cancel, self._terminal.listen)

    def release(self, spec: WorkerSpec) -> None:
        with self._lock:
            parents = [self._warm.pop(each, None) for each in (spec, replace(spec, warms_up=False))]
            workers = [*self._spare.pop(spec, []), *filter(None, parents)]
        for worker in workers:
            worker.hang_up()  # so that they all end at once
        for worker in workers:
            worker.close()

    def close(self) -> None:
        for spec in {*self._warm, *self._spare}:
            self.release(spec)
        for folder in self._kernels.values():
            shutil.rmtree(folder, ignore_errors=True)


def _cold_parent(spec: WorkerSpec) -> WorkerSpec | None:
    """Where no generated code runs natively, a fork changes nothing, so fresh trials share one new interpreter.

    A sealed trial needs the fork too, to leave behind the threads that imports have started.
    """
    if spec.imports_torch and spec.device and (spec.device.emulated or spec.seal):
        return replace(spec, warms_up=False)
    return None


def _reads_the_clock(task: Task) -> bool:
    return isinstance(task, Job) and (
        task.limits.max_compile_seconds is not None or any(isinstance(probe, TimeCalls) for probe in task.probes)
    )


def _takes_turns(job: Job) -> bool:
    return any(isinstance(probe, TakeTurns) for probe in job.probes)


def _has_own_caches(job: Job) -> bool:
    return any(isinstance(probe, KeepCaches) and probe.is_timed for probe in job.probes)


def _has_damaged_bytecode(attempt: Attempt) -> bool:
    return isinstance(attempt.outcome, BrokenInstall) and "marshal data" in attempt.outcome.traceback
