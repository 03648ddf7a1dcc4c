"""Stands in for the observer. It compares no values, and repeats the first call of each kind on copies of its state."""

import abc
import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import distributed
from torch._dynamo import convert_frame
from torch.utils import _pytree as pytree

from compilecheck.protocol.jobs import Job
from compilecheck.protocol.outcomes import Finished
from compilecheck.protocol.timing import NotTimed
from compilecheck.worker import channel
from compilecheck.worker.compare import tripwire
from compilecheck.worker.compare.observer import Observer
from compilecheck.worker.compare.snapshot import Snapshot
from compilecheck.worker.compare.surroundings import CannotReplay
from compilecheck.worker.devices.base import Device
from compilecheck.worker.hooks.graph_runs import Listener
from compilecheck.worker.patches import Patches
from compilecheck.worker.probes import Probes

_SHAPES_FOR_A_FUNCTION, _MOST_TIMED = 3, 12
_WARM_UPS = 3  # CUDA graphs record on the second call
_MOST_COMPILES = 3  # going on to the recompile limit would time eager against eager


class CannotTime(Exception):
    pass


class Repeater(Observer, abc.ABC):
    def __init__(self, job: Job, device: Device, probes: Probes, differentiates: bool, last_call: int | None) -> None:
        super().__init__(job, device, probes)
        self.differentiates, self._last_call, self._made = differentiates, last_call, 0
        self._seen: set[tuple[object, str, bool]] = set()
        self._timed: Counter[object] = Counter()
        self._running_side: str | None = None

    @abc.abstractmethod
    def measure(self, name: str, inputs: str, original: Any, compiled: Any, roots: dict[str, Any]) -> None:
        """It works on copies, so that the program goes on from the state in which it was."""

    def run_call(self, original: Any, compiled: Any, reference: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._running_side == "eager":
            return original(*args, **kwargs)
        if self._running_side:
            return compiled(*args, **kwargs)
        with self.running("compiled"):
            self._measure_if_new(original, compiled, args, kwargs)
            output = compiled(*args, **kwargs)
        self._made += 1
        if self._made == self._last_call:
            channel.finish(Finished())
        return output

    def install(self, patches: Patches, further: Sequence[Listener]) -> None:
        """No hook may add to the time of a call."""

    @contextlib.contextmanager
    def running(self, side: str) -> Iterator[None]:
        outer, self._running_side = self._running_side, side
        try:
            yield
        finally:
            self._running_side = outer

    def _measure_if_new(self, original: Any, compiled: Any, args: Any, kwargs: dict[str, Any]) -> None:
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
                raise CannotTime(f"a trial times {_MOST_TIMED} kinds of call at most")
            if distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1:
                raise CannotTime("one rank cannot repeat a call without the others")
            self.measure(name, inputs, original, compiled, {"args": args, "kwargs": dict(kwargs), "function": original})
        except (CannotTime, CannotReplay) as error:
            channel.send(NotTimed(f"{name} could not be timed: {error}"))
        except Exception as error:
            said = str(error).partition("\n")[0]
            channel.send(NotTimed(f"{name} could not be timed: repeating it raised {type(error).__name__}: {said}"))


class Repeated:
    """One side's call, with its backward pass if the program has one."""

    def __init__(
        self, repeater: Repeater, side: str, function: Any, roots: dict[str, Any], leaves: Iterable[torch.Tensor]
    ) -> None:
        self._repeater, self._side, self._function, self._roots = repeater, side, function, roots
        self._leaves = list(leaves)
        self._weights: list[torch.Tensor] = []
        self.differentiated = False

    def __call__(self) -> None:
        self._repeater._running_side = self._side  # not by `running`, which would add a microsecond to each call
        try:
            output = self._function(*self._roots["args"], **self._roots["kwargs"])
            if self._repeater.differentiates:
                self._differentiate([each for each in _tensors(output) if each.grad_fn])
        finally:
            self._repeater._running_side = "compiled"

    def _differentiate(self, outputs: list[torch.Tensor]) -> None:
        if not outputs:
            return
        if [each.shape for each in outputs] != [each.shape for each in self._weights]:
            self._weights = [torch.ones_like(each) for each in outputs]
        torch.autograd.backward(outputs, self._weights)
        for leaf in self._leaves:
            leaf.grad = None
        self.differentiated = True


def whole_snapshot(roots: dict[str, Any]) -> Snapshot:
    """With the large data that a snapshot otherwise leaves out: Dynamo must not meet a stand-in for it."""
    while (snapshot := Snapshot(roots)).left:
        for data in snapshot.left.values():
            tripwire.mark_used(data)
    return snapshot


def warm_up(*steps: Callable[[], object]) -> None:
    """Until several calls in a row compile nothing."""
    quiet = compiling = 0
    while quiet < _WARM_UPS:
        before = compiles()
        for step in steps:
            step()
        quiet, compiling = (quiet + 1, compiling) if compiles() == before else (0, compiling + 1)
        if compiling > _MOST_COMPILES:
            raise CannotTime("each call changes something that makes the next one recompile")


def compiles() -> int:
    return sum(convert_frame.FRAME_COMPILE_COUNTER.values())


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _describe(arguments: Any) -> str:
    shapes = [
        f"{str(each.dtype).removeprefix('torch.')}{'' if each.is_nested else list(each.shape)}"
        for each in _tensors(arguments)
    ]
    return ", ".join(shapes)
