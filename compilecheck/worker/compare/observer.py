"""Runs each compiled call beside an eager replay of it, and ends the trial at the first difference."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal

import torch
from torch._dynamo.utils import counters

from compilecheck.protocol.events import DrewRandom, EagerRan, Phase, RanBackward, Tally
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.outcomes import CompiledError, Mismatch, MissingError, WrongInEager
from compilecheck.worker import channel
from compilecheck.worker.compare import rules
from compilecheck.worker.compare.gradients import Tap
from compilecheck.worker.compare.replay import Call, Evidence, Results, results_of
from compilecheck.worker.devices import redirect
from compilecheck.worker.devices.base import Device
from compilecheck.worker.probes import Probes

Mode = Literal["eager", "compiled"]


class _Inside(threading.local):
    mode: Mode | None = None  # set during an observed call


@contextlib.contextmanager
def _our_own_work(what: str) -> Iterator[None]:
    """An error here is ours. In the program's hands it would pass for the compiler's."""
    try:
        yield
    except Exception as error:
        channel.doubt(f"{what} ({type(error).__name__}: {str(error).partition(chr(10))[0]})")


class Observer:
    def __init__(self, job: Job, device: Device, probes: Probes) -> None:
        self.job, self.device, self.probes = job, device, probes
        self._function = job.function or getattr(job.program, "function", None)  # a scenario signs with its name
        self._inside = _Inside()
        self._tally = Tally()
        self._reached: list[Tap] = []  # the calls that the running backward pass has entered

    def run_call(self, original: Any, compiled: Any, reference: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._inside.mode == "eager":
            return original(*args, **kwargs)
        if self._inside.mode or channel.current_phase() != "script":
            return compiled(*args, **kwargs)
        if self.job.role == "eager_only":
            return self._run_eager_only(original, args, kwargs)
        call, evidence, eager_error = self._run_eager(original, reference, args, kwargs)
        tap = None
        with _our_own_work("a call's gradients could not be watched"):
            tap = Tap(call, self._reached) if call and call.grad_enabled else None
        graphs = counters["stats"]["unique_graphs"]
        try:
            with self._running("compiled", "compiled"), redirect.suspended(), self.probes.watching():
                output = compiled(*args, **kwargs)
                self.device.settle()
        except Exception as error:
            if eager_error:
                raise eager_error from None
            channel.finish(CompiledError(channel.describe(error)))
        self._count(calls=1, graphs=counters["stats"]["unique_graphs"] - graphs)
        if eager_error:
            channel.finish(MissingError(channel.describe(eager_error)))
        if call and evidence:
            with redirect.suspended(), _our_own_work("a call's results could not be read"):
                results = results_of(output, call.roots)
                if self._compares():
                    self._check(results, evidence)
                self._count(compared=self._compares(), compile_only=not self._compares())
                if tap:
                    tap.attach(results)
        return output

    def run_backward(self, run: Callable[[], Any], partial: bool) -> Any:
        if channel.current_phase() != "script" or self.job.role == "eager_only":
            return run()
        self._reached.clear()
        with redirect.suspended():
            try:
                with channel.phase("backward"), self.probes.watching():
                    result = run()
                    self.device.settle()
            except Exception as error:
                for tap in list(self._reached):
                    self._replay_backward(tap, partial)  # raises eager's own error, if it has one
                if not self._reached:
                    raise
                channel.finish(CompiledError(channel.describe(error), "backward"))
            for tap in list(self._reached):
                channel.send(RanBackward())
                if not self._compares():
                    continue
                if not tap.sees_everything:
                    channel.warn("gradients that flow through a view of a call's input or output were not compared")
                    continue
                with _our_own_work("eager's gradients could not be computed"):
                    self._check(*self._replay_backward(tap, partial))
        return result

    def _run_eager_only(self, original: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            with self._running("eager", "eager"):
                return original(*args, **kwargs)
        except Exception:
            channel.send(EagerRan(raised=True))
            raise

    def _run_eager(
        self, original: Any, reference: Any, args: Any, kwargs: dict[str, Any]
    ) -> tuple[Call | None, Evidence | None, Exception | None]:
        call, evidence, eager_error = None, None, None
        with self._running("eager", "eager"), self.device.watching_call():
            with _our_own_work("a call's state could not be copied for the eager run"):
                call = Call(original, reference, args, kwargs)
            try:
                evidence = Evidence(call) if call else None
                if call and reference:
                    call.replay(original, None)
            except Exception as error:
                eager_error = error
        channel.send(EagerRan(eager_error is not None, self.device.call_is_on_cpu))
        if call and call.is_random:
            channel.send(DrewRandom())
            # Inductor's own generator draws other numbers than eager's. A further attempt compiles that.
            torch._inductor.config.fallback_random |= self.job.role != "native_random"
        return call, evidence, eager_error

    def _replay_backward(self, tap: Tap, partial: bool) -> tuple[Results, Evidence]:
        cotangents, got = tap.take(partial)
        with self._running("eager", "eager"):
            return got, Evidence(tap.call, cotangents)

    @contextlib.contextmanager
    def _running(self, mode: Mode, phase: Phase) -> Iterator[None]:
        self._inside.mode = mode
        try:
            with channel.phase(phase):
                yield
        finally:
            self._inside.mode = None

    def _count(self, **more: int) -> None:
        self._tally = replace(self._tally, **{name: getattr(self._tally, name) + n for name, n in more.items()})
        channel.send(self._tally)

    def _compares(self) -> bool:
        return self.device.gives_values and self.job.role == "compared" and not self.probes.backend

    def _check(self, got: Results, evidence: Evidence) -> None:
        call, tolerance = evidence.call, rules.Tolerance(self.job.rtol, self.job.atol)
        with self._running("eager", "compare"), _our_own_work("the results could not be compared"):
            discrepancy = rules.first_mismatch(got, evidence, tolerance)
            if not discrepancy:
                rules.warn_if_empty(evidence.eager)
                return
            if call.expected is not call.function:
                own = rules.first_mismatch(call.replay(call.function, evidence.cotangents), evidence, tolerance)
                if own:
                    channel.finish(WrongInEager(own))
            channel.finish(Mismatch(discrepancy, self._function or call.name))
