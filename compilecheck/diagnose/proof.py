"""Tries a cure where it has to work: on the user's own program, with a cache that holds the bug."""

import functools
import os
import statistics
from dataclasses import replace
from pathlib import Path

from compilecheck import stages
from compilecheck.diagnose.cures import Cure
from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.session import Session
from compilecheck.protocol.events import RanBackward
from compilecheck.protocol.outcomes import Raised
from compilecheck.protocol.probes import CacheIn
from compilecheck.protocol.timing import TimeCalls, Timed
from compilecheck.report.searches import Cost
from compilecheck.running.request import Request, Verdict
from compilecheck.search.answers import Answer
from compilecheck.trial.purpose import Purpose
from compilecheck.verdicts import signature
from compilecheck.verdicts.answers import answer_of

_CALLS_AFTER = 50  # how far a long program runs on, after the call that failed


def briefly(found: Finding) -> Request:
    """The program, ended some calls after the one that failed."""
    failure, place = found.failure, found.request.place
    call = failure.explanation.call if failure.explanation else None
    # A limit counts over the whole run, and a rank that ended early would strand the others.
    if not call or place.settings.calls or failure.ranks or failure.kind == "limit":
        return found.request
    return replace(found.request, place=replace(place, settings=replace(place.settings, calls=call + _CALLS_AFTER)))


class Proof:
    def __init__(self, session: Session, found: Finding) -> None:
        self._session, self._failure, self._program = session, found.failure, briefly(found)
        self._call = found.failure.explanation.call if found.failure.explanation else None

    @functools.cached_property
    def cache(self) -> CacheIn | None:
        """One that a failing run has filled. A compile that fails leaves nothing there."""
        private, failure = self._session.oracle.culprits.record_in, self._failure
        if not private or failure.stage in stages.COMPILE_STAGES or failure.kind in ("timeout", "limit"):
            return None
        cache = CacheIn(os.path.join(private, f"cache-{failure.id}"))
        os.makedirs(cache.folder, exist_ok=True)
        verdict = self._session.oracle.ask(self._program.varied("filling a cache", cache).unlisted())
        holds_graph = any(Path(cache.folder).glob("fxgraph/*/*/*"))
        return cache if holds_graph and answer_of(verdict.trial, failure) is Answer.SAME else None

    def traceback(self) -> str:
        """That of the program as it is, with the whole paths that a report leaves out."""
        outcome = self._session.oracle.ask(replace(self._program, purpose=Purpose.PROBE)).attempt.outcome
        return outcome.traceback if isinstance(outcome, Raised) else ""

    def run(self, cure: Cure) -> Verdict:
        request = cure.applied_to(self._program)
        request = request.varied(f"{cure.title}, on the program", *([self.cache] if self.cache else []))
        return self._session.oracle.ask(replace(request, purpose=Purpose.PROOF))

    def cost(self, cure: Cure, proved: Verdict) -> Cost | None:
        """None where run times would mean nothing."""
        place, failure = self._program.place, self._failure
        if place.device.emulated or (self._program.target.names_cuda and not place.device.takes_gpu) or failure.ranks:
            return None
        timing = TimeCalls(bool(proved.attempt.last(RanBackward)), self._call)
        cured = self._over_eager(cure.applied_to(self._program), timing)
        runs_as_it_is = failure.kind == "mismatch" and failure.id != signature.CORRUPTION
        before = self._over_eager(self._program, timing) if cured and runs_as_it_is else None
        if not cured:
            return None
        # Each is measured against eager in its own process, which takes out how busy the machine was.
        return Cost(over_eager=round(cured, 2), over_compiled=before and round(cured / before, 2))

    def _over_eager(self, request: Request, timing: TimeCalls) -> float | None:
        request = replace(request.probing("timing", timing), role="watched")
        timed = self._session.oracle.ask(request).attempt.all(Timed)
        weights = [statistics.median(each.eager) for each in timed]
        return sum(each.ratio * weight for each, weight in zip(timed, weights)) / sum(weights) if timed else None
