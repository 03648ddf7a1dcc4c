"""Runs a target on one of two torch builds with something laid over it, and says which of the two it then resembles."""

import contextlib
import re
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path

from compilecheck import stages
from compilecheck.diagnose.session import Session
from compilecheck.protocol.outcomes import Raised
from compilecheck.protocol.transplants import Graft, Transplant
from compilecheck.report.model import Failure
from compilecheck.report.searches import Held
from compilecheck.running.request import Chased, Request, Verdict
from compilecheck.search.answers import Answer
from compilecheck.search.carriers import Effect
from compilecheck.transplant.definitions import OLDER
from compilecheck.transplant.overlays import Overlay
from compilecheck.verdicts import signature
from compilecheck.verdicts.answers import answer_of
from compilecheck.verdicts.judgement import WorkerFault

_LEAST_TIMEOUT = 120
_SLOWER = 10  # times the target's own time. A transplant that takes longer hangs


@dataclass(frozen=True)
class Laid:
    """An overlay on one of the builds. Without grafts it needs a new interpreter."""

    host: int
    overlay: Overlay
    grafts: Sequence[Graft] | None = None


@dataclass(frozen=True)
class Seen:
    effect: Effect
    error: str = ""  # the traceback, if the overlay caused one
    verdict: Verdict | None = None


@dataclass
class Crossing:
    session: Session
    sides: tuple[Verdict, Verdict]  # of the older build and of the newer, as they are installed
    folder: Path  # for the overlays
    in_full: bool = True  # false for the steps of a search, which may stop where the failure lies behind them
    trials: int = 0

    @property
    def failures(self) -> list[Failure]:
        return [side.failure for side in self.sides if side.failure]

    def version(self, side: int) -> str:
        return self.sides[side].request.place.environment.public_torch

    def request(self, host: int) -> Request:
        """For a step that only the search sees."""
        own = self.sides[host].request
        timeout = max(_LEAST_TIMEOUT, _SLOWER * max(side.trial.seconds for side in self.sides))
        # A graph from a cache would hide the transplant.
        settings = replace(own.place.settings, timeout=own.place.settings.timeout or timeout, warm_cache=False)
        if not self.in_full:
            own = own.chasing(self.failures[0]) if len(self.failures) == 1 else own
        else:
            own = replace(
                own, chased=Chased(call=own.chasing(self.failures[0]).chased.call, stand_in=own.chased.stand_in)
            )
        is_early = not self.in_full and all(each.stage in stages.BEFORE_TRITON for each in self.failures)
        own = replace(own, place=replace(own.place, settings=settings))
        return own.probing("a transplant", cubins="never" if is_early else "last")

    def run(self, overlays: Sequence[Laid]) -> list[Seen]:
        """Each that needs a new interpreter starts it at once, so give only a few."""
        self.trials += len(overlays)
        with contextlib.ExitStack() as parents:
            futures = [self._start(laid, parents) for laid in overlays]
            for future in futures:
                future.exception()  # no parent may end under a trial
        return [self._seen(laid.host, future) for laid, future in zip(overlays, futures)]

    def _start(self, laid: Laid, parents: contextlib.ExitStack) -> Future[Verdict]:
        request, folder = self.request(laid.host), laid.overlay.write(self.folder)
        grafts, spec = laid.grafts, request.place.spec
        if grafts is None or not spec.imports_torch:
            grafts, spec = (), replace(spec, overlay=folder, warms_up=False)
            parents.enter_context(self.session.runner.keeping_warm(spec))
        place = replace(request.place, spec=spec)
        return self.session.oracle.submit(replace(request, place=place, probes=(Transplant(folder, grafts),)))

    def _seen(self, host: int, future: Future[Verdict]) -> Seen:
        try:
            verdict = future.result()
        except WorkerFault as fault:  # our hooks have met a torch that never existed
            return Seen(Effect.UNKNOWN, str(fault))
        if resembles(verdict, self.sides[1 - host], self.sides[host]):
            return Seen(Effect.CARRIES)
        if resembles(verdict, self.sides[host], self.sides[1 - host]):
            return Seen(Effect.NONE)
        outcome = verdict.attempt.outcome
        return Seen(Effect.UNKNOWN, outcome.traceback if isinstance(outcome, Raised) else "", verdict)


def held(hosts: Sequence[int]) -> Held:
    """For the builds that a change was seen to turn into the other."""
    if len(hosts) == 2:
        return "both"
    return "added" if OLDER in hosts else "reverted"


def resembles(verdict: Verdict, side: Verdict, other: Verdict) -> bool:
    """Whether a trial shows what one of the two builds does."""
    if side.failure:
        is_same = answer_of(verdict.trial, side.failure) is Answer.SAME
        return is_same and (side.failure.kind != "mismatch" or _extent(verdict) == _extent(side))
    assert other.failure
    return answer_of(verdict.trial, other.failure) is Answer.PASS and not _compiles_less(verdict, side, other)


def _extent(verdict: Verdict) -> str:
    """All wrong values of one function have one signature, and a broken transplant can cause some of its own."""
    reason = verdict.trial.reason or ""
    count = re.search(r"\d+ of \d+ elements", reason)
    return count[0] if count else signature.normalise(reason)


def _compiles_less(verdict: Verdict, *sides: Verdict) -> bool:
    """Dynamo may answer a broken transplant with a graph break, and the failing code then runs in eager mode."""
    breaks = [each.trial.coverage.graph_breaks if each.trial.coverage else 0 for each in (verdict, *sides)]
    return breaks[0] > max(breaks[1:])
