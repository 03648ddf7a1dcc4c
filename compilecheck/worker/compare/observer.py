"""Hands the program's compiled calls, graphs and backward passes to the three levels of comparison."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.checkpoint import _StopRecomputationError

from compilecheck.protocol.events import EagerRan
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.outcomes import UnreplayedError
from compilecheck.worker import channel
from compilecheck.worker.compare.backward import BackwardPasses
from compilecheck.worker.compare.call import CallLevel
from compilecheck.worker.compare.context import Context, is_distributed
from compilecheck.worker.compare.footprint import Footprint
from compilecheck.worker.compare.graph import GraphLevel
from compilecheck.worker.compare.kernels.level import KernelLevel
from compilecheck.worker.devices import redirect
from compilecheck.worker.devices.base import Device
from compilecheck.worker.hooks import backward_pass, graph_runs, kernel_random, new_graphs
from compilecheck.worker.hooks.graph_runs import Graph
from compilecheck.worker.patches import Patches
from compilecheck.worker.probes import Probes


class Observer:
    """A route is needed only for the level of whole calls. The two lower levels see every graph by themselves."""

    def __init__(self, job: Job, device: Device, probes: Probes) -> None:
        self.job, self.device, self.probes = job, device, probes
        self._context = context = Context(job, device, probes)
        self._passes = passes = BackwardPasses(context)
        self._calls = CallLevel(context, passes)
        self._graphs = GraphLevel(context, passes)
        self._kernels = KernelLevel(context, passes)
        self._footprint = Footprint(job, context.schedule)

    def install(self, patches: Patches, further: Sequence[graph_runs.Listener]) -> None:
        """The `further` listeners stand between the levels and the compiled code."""
        backward_pass.install(patches, self._passes.run)
        new_graphs.install(patches, self._dynamo_compiles)
        graph_runs.install(patches, [self, *further])
        kernel_random.install(patches)

    @property
    def current_call(self) -> int:
        """The number of the compiled call that is running, from 1."""
        return self._context.tallies.now.calls + 1

    @property
    def is_comparing(self) -> bool:
        """Whether the compiled code that runs now has an eager replay to be held against."""
        return self._context.current.comparison is not None

    @property
    def has_blamed_a_branch(self) -> bool:
        return self._context.has_blamed_a_branch

    @property
    def wrong_as_a_whole(self) -> Any:
        return self._context.wrong_as_a_whole

    def run_call(self, original: Any, compiled: Any, reference: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if mode := self._context.turns.mode:
            return (original if mode == "eager" else compiled)(*args, **kwargs)
        self._footprint.before_call(original, args, kwargs)
        if self.job.role == "eager_only":
            return self._run_eager_only(original, args, kwargs)
        return self._calls.run(original, compiled, reference, args, kwargs)

    def compile(self, graph: Graph, names: dict[str, Any] | None, proceed: Callable[[], Any]) -> Any:
        if graph.backend is None or not is_distributed() or self.job.warm_caches:
            return proceed()
        # A rank that took another's work from this cache would get the kernels without their graph.
        with torch._functorch.config.patch(enable_autograd_cache=False):
            return proceed()

    def run(self, graph: Graph, inputs: Sequence[Any], proceed: Callable[[], Any]) -> Any:
        if not self._context.is_program_running:
            return proceed()
        if graph.backend is None:
            return self._kernels.run(graph, inputs, proceed)
        return self._graphs.run(graph, inputs, lambda: self._kernels.await_backward(proceed))

    def run_unreplayed(self, work: Callable[[], Any], stage: str | None = None) -> Any:
        """Runs work of the compiler's that has no eager twin. `stage` is for its errors, if no stack shows it."""
        try:
            with self._context.turns.running("compiled", "compiled"), redirect.suspended(), self.probes.watching():
                return work()
        except _StopRecomputationError:
            raise
        except Exception as error:
            channel.finish(UnreplayedError(channel.describe(error), stage=stage))

    def run_uncompared(self, call: Callable[[], Any], name: str, reason: str) -> Any:
        if not self._context.is_idle:
            return call()
        with self._context.visit(name):
            channel.not_compared(reason)
            return self.run_unreplayed(call)

    def package_loaded(self) -> None:
        self._context.tallies.count(graphs=1)

    def package_runs(self, code: str) -> None:
        if visit := self._context.current.visit:
            visit.graph = "packaged"
            visit.unchecked.append(code)
            self._context.tallies.ran(code, visit.name)

    def share_twins(self, listener: Callable[..., None]) -> None:
        """It gets each graph that the kernels level compares, with what the twin needs to run again."""
        self._context.twin_ran = listener

    def looking_away(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds compiles of our own on a new thread, which must not wait for the turn of the failing call."""
        return self._context.turns.running("ours", "compare")

    def ignoring(self, call: Callable[[], Any]) -> Any:
        """Runs what an operator has compiled for itself, as some do even in eager mode."""
        context = self._context
        if context.turns.mode == "eager":
            return call()
        context.count_new_graphs()
        try:
            with context.turns.running("ours", channel.current_phase()):
                return call()
        finally:
            context.forget_new_graphs()

    def _dynamo_compiles(self, compile_frame: Callable[[], Any]) -> Any:
        self._calls.dynamo_compiles()
        self._footprint.compiles(self.current_call)
        if not self._context.is_idle or channel.current_phase() != "script":
            return compile_frame()
        with channel.phase("compiled"), self.probes.watching():  # by a route of which no call is seen
            return compile_frame()

    def _run_eager_only(self, original: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self._context.early_end.before_call()
        try:
            with self._context.turns.running("eager", "eager"):
                output = original(*args, **kwargs)
        except Exception:
            channel.send(EagerRan(raised=True))
            raise
        self._context.tallies.count(calls=1)
        return output
