"""Keeps the graphs of the calls that are about to fail, with copies of their inputs."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from compilecheck.protocol.locating import Locate
from compilecheck.worker import channel
from compilecheck.worker.compare.kernels.recorder import KernelRun
from compilecheck.worker.compare.observer import Observer
from compilecheck.worker.compare.tensor_copies import Copier
from compilecheck.worker.hooks.graph_runs import Graph
from compilecheck.worker.locate import kernels
from compilecheck.worker.locate.origins import Caller

_MOST_RUNS = 512


def _autocast() -> dict[str, torch.dtype]:
    return {name: torch.get_autocast_dtype(name) for name in ("cpu", "cuda") if torch.is_autocast_enabled(name)}


@dataclass(eq=False)
class GraphRun:
    """One run of a graph, or a compile of it that failed."""

    graph: Graph
    scope: Caller
    inputs: list[Any] | None = None  # None if the graph never ran, or they are of no use
    parent: "GraphRun | None" = None  # for a graph of Inductor, the graph of Dynamo that it comes from
    error: Exception | None = None
    launch: kernels.Launch | None = None  # the latest one, which is the one that failed if any did
    grad_enabled: bool = field(default_factory=torch.is_grad_enabled)
    autocast: dict[str, torch.dtype] = field(default_factory=_autocast)
    recording: KernelRun = field(default_factory=lambda: KernelRun(()))  # its random numbers and its collectives
    rounds: tuple[bool, bool] = (False, False)  # how its kernels round for dropout
    wrong_draw: str | None = None  # the node whose random numbers were found wrong
    autograd_nodes: range = range(0)  # the numbers of those that it made
    results: list[tuple[Any, weakref.ref[torch.Tensor]]] = field(default_factory=list)  # each with its node

    @contextlib.contextmanager
    def as_it_ran(self) -> Iterator[None]:
        own = self.graph.backend is not None  # Inductor's graphs have their casts and gradients written out
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(own and self.grad_enabled))
            for device in {*_autocast(), *self.autocast}:
                enabled = own and device in self.autocast
                stack.enter_context(torch.autocast(device, self.autocast.get(device), enabled, cache_enabled=False))
            yield


def copies(values: Sequence[Any]) -> list[Any]:
    copy = Copier()
    with torch.inference_mode(False):
        return [
            copy(each).requires_grad_(each.requires_grad) if isinstance(each, torch.Tensor) else each for each in values
        ]


class Runs:
    """The listener for `graph_runs`."""

    def __init__(self, wanted: Locate, observer: Observer, before_run: Callable[[GraphRun], None]) -> None:
        self._wanted, self._observer, self._before_run = wanted, observer, before_run
        self.kept: list[GraphRun] = []
        self.paused = False
        self._open: list[GraphRun] = []  # the graphs of Dynamo that are being compiled or run

    def compile(self, graph: Graph, names: dict[str, Any] | None, proceed: Callable[[], Any]) -> Any:
        run = self._begin(graph, names)
        if run is None:
            return proceed()
        try:
            with self._inside(run):
                return proceed()
        except Exception as error:
            run.error = error
            self.kept.append(run)
            raise

    def run(self, graph: Graph, inputs: Sequence[Any], proceed: Callable[[], Any]) -> Any:
        run = self._begin(graph, None)
        if run is None:
            return proceed()
        self.kept = [*self.kept[-_MOST_RUNS:], run]
        if self._wanted.expect != "compile error":
            run.inputs = copies(inputs)
        self._before_run(run)

        def starting(launch: kernels.Launch) -> None:
            run.launch = launch

        # Tracing would disturb the capture of a CUDA graph, so it is done only where a kernel is known to fail.
        follow = self._wanted.expect == "run-time error"
        following = kernels.following(graph, starting, lambda *_: self._observer.device.settle())
        try:
            with self._inside(run), following if follow else contextlib.nullcontext():
                result = proceed()
        except Exception as error:
            run.error = error
            raise
        run.launch = None
        if graph.backend is not None:
            returned = zip(graph.nodes[-1].args[0], result)
            run.results = [(node, weakref.ref(each)) for node, each in returned if isinstance(each, torch.Tensor)]
        if self._wanted.expect != "mismatch":
            run.inputs = None
        return result

    def twin_ran(self, graph: Graph, recording: KernelRun, rounds: tuple[bool, bool], wrong_draw: str | None) -> None:
        if self.kept and (run := self.kept[-1]).graph is graph and not run.recording.before:
            run.recording, run.rounds, run.wrong_draw = recording, rounds, wrong_draw

    def _begin(self, graph: Graph, names: dict[str, Any] | None) -> GraphRun | None:
        if self.paused or not graph.nodes:
            return None
        if graph.backend is None and (parent := self._open[-1] if self._open else self._differentiated()):
            return GraphRun(graph, parent.scope, parent=parent)
        wanted, call = self._wanted, self._observer.current_call
        is_wanted = wanted.first_call <= call <= wanted.last_call or (wanted.may_move and self._observer.is_comparing)
        own = channel.current_phase() in ("compiled", "backward")  # some operators compile in eager mode too
        if graph.is_backward or not (is_wanted and own):
            return None
        if wanted.may_move:
            self.kept = [run for run in self.kept if run.scope.call == call]
        return GraphRun(graph, Caller(call, names))

    def _differentiated(self) -> GraphRun | None:
        node = torch._C._current_autograd_node()
        return next((run for run in reversed(self.kept) if node and node._sequence_nr() in run.autograd_nodes), None)

    @contextlib.contextmanager
    def _inside(self, run: GraphRun) -> Iterator[None]:
        if run.parent:
            yield
            return
        first = torch.autograd._get_sequence_nr()
        self._open.append(run)
        try:
            yield
        finally:
            self._open.remove(run)
            run.autograd_nodes = range(first, torch.autograd._get_sequence_nr())
