"""Runs the program's compiled calls and backward passes, and has those compared that the schedule picks."""

import contextlib
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch._dynamo.utils import counters
from torch.utils.checkpoint import _StopRecomputationError

from compilecheck.protocol.events import DrewRandom, EagerRan, RanBackward, Tally
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.outcomes import CompiledError, Finished, UnreplayedError
from compilecheck.worker import channel
from compilecheck.worker.compare.comparison import Comparison, Context
from compilecheck.worker.compare.schedule import Schedule
from compilecheck.worker.compare.surroundings import CannotReplay
from compilecheck.worker.compare.turns import Turns, in_backward_pass
from compilecheck.worker.devices import redirect
from compilecheck.worker.devices.base import Device
from compilecheck.worker.hooks import new_graphs
from compilecheck.worker.probes import Probes

_PASSES_AWAITED = 3  # a result that the program only keeps must not slow every later backward pass
_UNSEEN = "code that Inductor compiled by another route than torch.compile"


class _NewGraph(BaseException):
    """Stops a call that was not to be compared, before any of it has run."""


class _Running(threading.local):
    comparison: Comparison | None = None  # of the compiled call that this thread is in
    may_restart = False
    graph_by_graph = False


class Observer:
    def __init__(self, job: Job, device: Device, probes: Probes) -> None:
        self.job, self.device, self.probes = job, device, probes
        self._turns, self._schedule, self._running = Turns(), Schedule(job), _Running()
        self._context = Context(job, device, self._turns, lambda: self._tally)
        self._tally = Tally()
        self._tapped: weakref.WeakSet[Comparison] = weakref.WeakSet()  # each lives as long as its autograd graph
        self._entered: dict[Comparison, bool] = {}  # by a backward pass, and whether that has ended

    @property
    def current_call(self) -> int:
        """The number of the compiled call that is running, from 1."""
        return self._tally.calls + 1

    def run_call(self, original: Any, compiled: Any, reference: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if mode := self._turns.mode:
            return (original if mode == "eager" else compiled)(*args, **kwargs)
        self._end_if_enough()
        if self.job.role == "eager_only":
            return self._run_eager_only(original, args, kwargs)
        record = self._schedule.record_of(original)
        run = functools.partial(self._run, original, compiled, reference, args, kwargs)
        with self._turns.taken() as may_replay:
            comparison = Comparison(self._context, record, original, args)
            try:
                output = run(comparison, may_replay and self._schedule.wants(record, comparison.number), may_replay)
            except _NewGraph:
                record.got_new_graph()
                output = run(Comparison(self._context, record, original, args), True, True)
        if not self._tapped:
            self._end_if_enough()
        return output

    def run_unreplayed(self, work: Callable[[], Any], stage: str | None = None) -> Any:
        """Runs work of the compiler's that has no eager twin. `stage` is for its errors, if no stack shows it."""
        with self._turns.running("compiled", "compiled"):
            return self._run_to_be_controlled(work, stage)

    def run_uncompared(self, call: Callable[[], Any], reason: str) -> Any:
        if not self.is_idle:
            return call()
        self._end_if_enough()
        channel.not_compared(reason)
        output = self.run_unreplayed(call)
        self.count(calls=1)
        return output

    def run_graph_by_graph(self, call: Callable[[], Any]) -> Any:
        """Runs a call that must not be replayed. Its route hands over each of its graphs as a call of its own."""
        if self._running.graph_by_graph:
            return call()
        graphs, calls, self._running.graph_by_graph = counters["stats"]["unique_graphs"], self._tally.calls, True
        try:
            with channel.phase("compiled"):
                return self._run_to_be_controlled(call)
        finally:
            self._running.graph_by_graph = False
            # Its graphs were counted as calls, if it had any.
            self.count(graphs=counters["stats"]["unique_graphs"] - graphs, calls=self._tally.calls == calls)

    def looking_away(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds compiles of our own on a new thread, which must not wait for the turn of the failing call."""
        return self._turns.running("compiled", "compare")

    @property
    def watches_graphs(self) -> bool:
        return self._running.graph_by_graph and not self._turns.mode

    @property
    def is_idle(self) -> bool:
        """Whether a call that starts now is the program's own, and is to be checked."""
        return not self._turns.mode and self.job.role != "eager_only"

    def _run_to_be_controlled(self, work: Callable[[], Any], stage: str | None = None) -> Any:
        try:
            with redirect.suspended(), self.probes.watching():
                return work()
        except _StopRecomputationError:
            raise
        except Exception as error:
            channel.finish(UnreplayedError(channel.describe(error), stage=stage))

    def run_backward(self, run: Callable[[], Any], partial: bool) -> Any:
        if not self.is_idle:
            with self._turns.lending_mode():
                return run()
        outer = set(self._entered)
        watched = list(self._tapped)
        self.device.guard_memory(bool(watched))
        with redirect.suspended():
            if watched:
                self._before_backward(watched)
            try:
                with channel.phase("backward"), self.probes.watching():
                    result = run()
                    if watched:
                        self.device.settle()
            except Exception as error:
                self._backward_raised(error, [each for each in self._entered if each not in outer], partial)
                raise
            if any(self._entered.values()):
                self._after_backward(partial)
        if watched:
            self._end_if_enough()
        return result

    def dynamo_compiles(self) -> None:
        """The first calls of every graph are compared, also when the schedule could not foresee one."""
        if self._turns.mode != "compiled" or not (comparison := self._running.comparison):
            return
        if self._running.may_restart and new_graphs.nothing_ran_since(self._run_compiled.__code__):
            raise _NewGraph
        if self._running.may_restart:
            comparison.leave_out("its new graph came after a graph break, when the call had already begun")
        comparison.graph = "new"

    def package_runs(self) -> None:
        if comparison := self._running.comparison:
            comparison.graph = "packaged"

    def inductor_runs(self) -> None:
        if not (self._turns.mode or in_backward_pass()) and self.job.role == "compared":
            channel.not_compared(_UNSEEN)
            channel.doubt(f"{_UNSEEN} ran, and could not be compared")

    def _run(
        self,
        original: Any,
        compiled: Any,
        reference: Any,
        args: Any,
        kwargs: dict[str, Any],
        comparison: Comparison,
        replay: bool,
        may_replay: bool,
    ) -> Any:
        record = comparison.record
        if replay:
            with self._schedule.charging(record, comparison.owed):
                comparison.run_eager(original, reference, args, kwargs)
                comparison.watch_gradients()
            self._note_randomness(comparison)
        elif may_replay:
            channel.not_compared("some calls, to keep the check fast (--every-call compares all)")
        else:
            comparison.leave_out("another thread's call was waiting for it")
        interruptions = self._turns.interruptions
        try:
            output = self._run_compiled(comparison, functools.partial(compiled, *args, **kwargs), replay, may_replay)
        except _StopRecomputationError:  # a checkpoint has what it needs, and the gradients will show if that is right
            raise
        except Exception as error:
            if may_replay and not replay:
                comparison.run_eager(original, reference, args, kwargs)
            comparison.raised(error)
        compared = False
        if replay and self._turns.take():
            with self._schedule.charging(record, comparison.owed):
                disturbed, on_entry = (
                    self._turns.interruptions != interruptions,
                    functools.partial(self._enter, comparison),
                )
                compared = comparison.returned(output, self._compares(), disturbed, on_entry)
            record.owed = max(0, record.owed - 1)
        if compared and comparison.tap:
            self._tapped.add(comparison)
        self.count(calls=1, compared=compared and self._compares(), compile_only=compared and not self._compares())
        return output

    def _run_compiled(self, comparison: Comparison, call: Callable[[], Any], replay: bool, may_replay: bool) -> Any:
        graphs, hits = counters["stats"]["unique_graphs"], counters["inductor"]["fxgraph_cache_hit"]
        self._running.comparison, self._running.may_restart = comparison, may_replay and not replay
        self.device.guard_memory(replay)
        try:
            with self._turns.running("compiled", "compiled"), redirect.suspended(), self.probes.watching():
                output = call()
                if replay:
                    self.device.settle()
        finally:
            self._running.comparison = None
        if new := counters["stats"]["unique_graphs"] - graphs:
            self.count(graphs=new)
            comparison.record.got_new_graph()
            if self.job.warm_caches and counters["inductor"]["fxgraph_cache_hit"] > hits:
                comparison.graph = "cached"
        return output

    def _run_eager_only(self, original: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            with self._turns.running("eager", "eager"):
                output = original(*args, **kwargs)
        except Exception:
            channel.send(EagerRan(raised=True))
            raise
        self._tally = replace(self._tally, calls=self._tally.calls + 1)
        return output

    def _note_randomness(self, comparison: Comparison, called: int = 1) -> None:
        if comparison.call and comparison.call.is_random:
            # Inductor's own generator draws other numbers than eager's. A further attempt compiles that.
            if comparison.owed or not torch._inductor.config.fallback_random:
                channel.send(DrewRandom(self._tally.calls + called))
            torch._inductor.config.fallback_random |= self.job.role != "native_random"

    def _enter(self, comparison: Comparison) -> None:
        if comparison not in self._entered:
            self._entered[comparison] = False
            # Not when the next pass returns: a checkpoint runs one pass inside another.
            torch.autograd.Variable._execution_engine.queue_callback(lambda: self._entered.update({comparison: True}))

    def _before_backward(self, watched: list[Comparison]) -> None:
        with self._turns.taken():
            for comparison in watched:
                with self._schedule.charging(comparison.record, comparison.owed):
                    comparison.before_backward()
                if comparison.passes_seen == _PASSES_AWAITED:
                    self._tapped.discard(comparison)

    def _after_backward(self, partial: bool) -> None:
        with self._turns.taken():
            for comparison in [each for each, ended in list(self._entered.items()) if ended]:
                del self._entered[comparison]
                self._tapped.discard(comparison)
                channel.send(RanBackward())
                self._note_randomness(comparison, called=0)
                with self._schedule.charging(comparison.record, comparison.owed):
                    self.count(gradients=self._compares() and comparison.check_gradients(partial))
                comparison.drop_spent_copies()

    def _backward_raised(self, error: Exception, entered: list[Comparison], partial: bool) -> None:
        for comparison in entered:
            del self._entered[comparison]
        with self._turns.taken(), contextlib.suppress(CannotReplay):
            for comparison in entered:
                comparison.replay_backward(partial)  # raises eager's own error, if it has one
            if entered:
                entered[-1].fail(CompiledError(channel.describe(error), "backward"), "backward")

    def _end_if_enough(self) -> None:
        if self.job.calls and self._tally.calls >= self.job.calls and not in_backward_pass():
            channel.not_compared(f"whatever follows call {self._tally.calls}, where --calls ended the program")
            self.device.leave()
            sys.stdout.flush()
            channel.finish(Finished())

    def count(self, **more: int) -> None:
        self._tally = replace(self._tally, **{name: getattr(self._tally, name) + n for name, n in more.items()})
        channel.send(self._tally)

    def _compares(self) -> bool:
        return self.device.gives_values and self.job.role == "compared" and not self.probes.backend
