"""Stands in for the observer. It compares no values, and times the first call of each kind against eager."""

import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import distributed
from torch._dynamo import convert_frame
from torch.utils import _pytree as pytree

from compilecheck.protocol.jobs import Job
from compilecheck.protocol.outcomes import Finished
from compilecheck.protocol.timing import FEWEST_ROUNDS, NotTimed, TimeCalls, Timed
from compilecheck.worker import channel
from compilecheck.worker.compare import tripwire
from compilecheck.worker.compare.observer import Observer
from compilecheck.worker.compare.snapshot import Snapshot
from compilecheck.worker.devices.base import Device
from compilecheck.worker.hooks import frame_compiles
from compilecheck.worker.hooks.graph_runs import Listener
from compilecheck.worker.patches import Patches
from compilecheck.worker.probes import Probes
from compilecheck.worker.timing import profiles

Step = Callable[[], object]

_SHAPES_FOR_A_FUNCTION, _MOST_TIMED = 3, 12
_WARM_UPS = 3  # CUDA graphs record on the second call
_MOST_COMPILES = 3  # going on to the recompile limit would time eager against eager
_BLOCK_SECONDS = 0.001  # shorter than a time slice, so that even on a busy machine some blocks run undisturbed
_SECONDS = 1.0  # of rounds, and four times as long if those leave the verdict open
_MOST_ROUNDS = 200
_PARALLEL_ELEMENTS = 1 << 16  # for each thread, which is enough for ATen to use them all


class _CannotTime(Exception):
    pass


class Stopwatch(Observer):
    def __init__(self, job: Job, device: Device, probes: Probes) -> None:
        super().__init__(job, device, probes)
        wanted = next(probe for probe in job.probes if isinstance(probe, TimeCalls))
        self._differentiates, self._last_call, self._made = wanted.backward, wanted.calls, 0
        self._seen: set[tuple[object, str, bool]] = set()
        self._timed: Counter[object] = Counter()
        self._running_side: str | None = None

    def run_call(self, original: Any, compiled: Any, reference: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._running_side == "eager":
            return original(*args, **kwargs)
        if self._running_side:
            return compiled(*args, **kwargs)
        self._running_side = "compiled"
        try:
            self._time_if_new(original, compiled, args, kwargs)
            output = compiled(*args, **kwargs)
        finally:
            self._running_side = None
        self._made += 1
        if self._made == self._last_call:
            channel.finish(Finished())
        return output

    def install(self, patches: Patches, further: Sequence[Listener]) -> None:
        """No hook may add to the time of a call."""

    def _time_if_new(self, original: Any, compiled: Any, args: Any, kwargs: dict[str, Any]) -> None:
        owner = getattr(original, "__self__", original)
        is_module = isinstance(owner, torch.nn.Module)
        name = type(owner).__name__ if is_module else getattr(original, "__name__", type(original).__name__)
        # The blocks of a model that are compiled one by one are one function.
        function = type(owner) if is_module else getattr(original, "__code__", name)
        inputs = _describe((args, kwargs))
        if (kind := (function, inputs, torch.is_grad_enabled())) in self._seen:
            return
        self._seen.add(kind)
        if self._timed[function] == _SHAPES_FOR_A_FUNCTION:
            channel.warn(f"{name} was timed only with the first {_SHAPES_FOR_A_FUNCTION} shapes that it was given")
            return
        self._timed[function] += 1
        try:
            if self._timed.total() > _MOST_TIMED:
                raise _CannotTime(f"a trial times {_MOST_TIMED} kinds of call at most")
            timed = self._time(original, compiled, {"args": args, "kwargs": dict(kwargs), "function": original})
        except _CannotTime as error:
            channel.send(NotTimed(f"{name} could not be timed: {error}"))
        except Exception as error:
            said = str(error).partition("\n")[0]
            channel.send(NotTimed(f"{name} could not be timed: repeating it raised {type(error).__name__}: {said}"))
        else:
            channel.send(replace(timed, function=name, inputs=inputs, caller=frame_compiles.users_line()))

    def _time(self, original: Any, compiled: Any, roots: dict[str, Any]) -> Timed:
        if distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1:
            raise _CannotTime("one rank cannot repeat a call without the others")
        if not self.job.device.takes_gpu and _threads_wait_for_cores():
            torch.set_num_threads(1)
            channel.warn("other programs kept the cores busy, so compiled and eager were both timed on one thread")
        # On copies, so that the program goes on from the state in which it was.
        with _whole_snapshot(roots).on_copies() as leaves:
            eager, fast = (
                _Call(self, side, function, roots, leaves.values())
                for side, function in (("eager", original), ("compiled", compiled))
            )
            _warm_up(eager, fast)
            compiles = _compiles()
            timed = self._rounds(eager, fast)
            if _compiles() != compiles:
                raise _CannotTime("it was recompiled while it was being timed")
            before, after = (profiles.measure(step, self.job.device.takes_gpu) for step in (eager, fast))
        return replace(timed, eager_bytes=before.peak, compiled_bytes=after.peak, kernels=after.kernels)

    def _rounds(self, eager: "_Call", compiled: "_Call") -> Timed:
        from torch.utils.benchmark import Timer  # it synchronises the GPU, and takes long to import

        threads = torch.get_num_threads()  # its own default is one thread
        timers = [Timer("step()", globals={"step": step}, num_threads=threads) for step in (eager, compiled)]
        calls = [max(1, round(_BLOCK_SECONDS / min(timer.timeit(1).median for _ in range(2)))) for timer in timers]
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


class _Call:
    """One side's call, with its backward pass if the program has one."""

    def __init__(
        self, watch: Stopwatch, side: str, function: Any, roots: dict[str, Any], leaves: Iterable[torch.Tensor]
    ) -> None:
        self._watch, self._side, self._function, self._roots = watch, side, function, roots
        self._leaves = list(leaves)
        self._weights: list[torch.Tensor] = []
        self.differentiated = False

    def __call__(self) -> None:
        self._watch._running_side = self._side
        try:
            output = self._function(*self._roots["args"], **self._roots["kwargs"])
            if self._watch._differentiates:
                self._differentiate([each for each in _tensors(output) if each.grad_fn])
        finally:
            self._watch._running_side = "compiled"

    def _differentiate(self, outputs: list[torch.Tensor]) -> None:
        if not outputs:
            return
        if [each.shape for each in outputs] != [each.shape for each in self._weights]:
            self._weights = [torch.ones_like(each) for each in outputs]
        torch.autograd.backward(outputs, self._weights)
        for leaf in self._leaves:
            leaf.grad = None
        self.differentiated = True


def _whole_snapshot(roots: dict[str, Any]) -> Snapshot:
    """With the large data that a snapshot otherwise leaves out: Dynamo must not meet a stand-in for it."""
    while (snapshot := Snapshot(roots)).left:
        for data in snapshot.left.values():
            tripwire.mark_used(data)
    return snapshot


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


def _warm_up(eager: Step, compiled: Step) -> None:
    """Until several calls in a row compile nothing."""
    quiet = compiling = 0
    while quiet < _WARM_UPS:
        before = _compiles()
        compiled()
        eager()
        quiet, compiling = (quiet + 1, compiling) if _compiles() == before else (0, compiling + 1)
        if compiling > _MOST_COMPILES:
            raise _CannotTime("each call changes something that makes the next one recompile")


def _compiles() -> int:
    return sum(convert_frame.FRAME_COMPILE_COUNTER.values())


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _describe(arguments: Any) -> str:
    shapes = [
        f"{str(each.dtype).removeprefix('torch.')}{'' if each.is_nested else list(each.shape)}"
        for each in _tensors(arguments)
    ]
    return ", ".join(shapes)
