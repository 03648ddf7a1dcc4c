"""Repeats each kind of call when the controller says so, which lets other torch builds take their turns between."""

import contextlib
import functools
import time
from typing import IO, Any

import torch

from compilecheck.protocol import messages
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.turns import SOCKET, CallKind, CallResults, Digest, Ready, TakeTurns, Took, Turn
from compilecheck.worker import channel
from compilecheck.worker.compare import generators
from compilecheck.worker.compare.call_evidence import CallEvidence
from compilecheck.worker.compare.replay import Call
from compilecheck.worker.compare.results import GRADIENT, Results, results_of
from compilecheck.worker.compare.surroundings import CannotReplay
from compilecheck.worker.devices.base import Device
from compilecheck.worker.probes import Probes
from compilecheck.worker.timing import digests, profiles
from compilecheck.worker.timing.repeater import Repeated, Repeater, compiles, warm_up, whole_snapshot
from compilecheck.worker.view import sockets


class InTurns(Repeater):
    def __init__(self, job: Job, device: Device, probes: Probes, wanted: TakeTurns) -> None:
        super().__init__(job, device, probes, wanted.backward, wanted.calls)
        self._folder = wanted.folder

    @functools.cached_property
    def _link(self) -> IO[bytes]:
        return sockets.connect(self._folder, SOCKET).makefile("rwb")  # type: ignore[return-value]

    def measure(self, name: str, inputs: str, original: Any, compiled: Any, roots: dict[str, Any]) -> None:
        results = self._results(original, compiled, roots)
        with whole_snapshot(roots).on_copies() as leaves:
            step = Repeated(self, "compiled", compiled, roots, leaves.values())
            warm_up(step)
            peak = profiles.measure(step, self.job.device.takes_gpu).peak
            answer = self._ask(Ready(CallKind(name, inputs, step.differentiated), results, peak))
            while isinstance(answer, Turn):
                with channel.phase("compiled"):  # which also shows the monitor that this is no hang
                    took = self._time(step, answer.calls)
                answer = self._ask(took)

    def _ask(self, message: messages.Message) -> messages.Message:
        self._link.write(messages.encode(message))
        self._link.flush()
        return messages.decode(self._link.readline(), messages.Message)

    def _time(self, step: Repeated, calls: int) -> Took:
        before = compiles()
        step()  # another process has had the processor's caches since
        self.device.settle()
        started = time.perf_counter()
        for _ in range(calls):
            step()
        self.device.settle()
        return Took((time.perf_counter() - started) / calls if compiles() == before else None)

    def _results(self, original: Any, compiled: Any, roots: dict[str, Any]) -> CallResults:
        snapshot = whole_snapshot(roots)
        inputs: dict[str, Digest | str] = {digests.steady(path): repr(fact) for path, fact in snapshot.facts.items()}
        inputs |= digests.of_all(snapshot.originals)
        dtypes = [torch.get_autocast_dtype(each) for each in ("cpu", "cuda") if torch.is_autocast_enabled(each)]
        with snapshot.on_copies() as leaves:
            before = generators.state()
            results = results_of(compiled(*roots["args"], **roots["kwargs"]), roots)
            weights = self._weights(results)
            found = digests.of_all({path: results[path] for path in results if path not in results.private}, dtypes)
            if weights:
                torch.autograd.backward([results[path] for path in weights], list(weights.values()))
                found |= digests.of_all({GRADIENT + path: leaf.grad for path, leaf in leaves.items()}, dtypes)
            is_random = generators.state() != before
        return CallResults(inputs, found, {} if is_random else self._in_float64(original, roots, weights), is_random)

    def _weights(self, results: Results) -> dict[str, torch.Tensor]:
        outputs = {path: results[path] for path in sorted(results.returned)} if self.differentiates else {}
        return {path: digests.weights_for(each) for path, each in outputs.items() if each.grad_fn}

    def _in_float64(self, original: Any, roots: dict[str, Any], weights: dict[str, torch.Tensor]) -> dict[str, Digest]:
        found: dict[str, Digest] = {}
        with contextlib.suppress(Exception, CannotReplay), self.running("eager"):  # then fewer gaps can be judged
            call = Call(original, None, roots["args"], roots["kwargs"])
            found |= digests.of_all(CallEvidence(call, {}).float64)
            if weights:
                found |= digests.of_all(CallEvidence(call, {}, weights).float64)
        return found
