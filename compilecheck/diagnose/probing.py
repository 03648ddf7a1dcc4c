"""Turns the sizes that a search asks about into trials."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import partial
from typing import Any

from compilecheck import stages
from compilecheck.diagnose import cause
from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.session import Session
from compilecheck.protocol.jobs import Cubins
from compilecheck.protocol.probes import EagerForward
from compilecheck.report.model import Failure
from compilecheck.running.oracle import OutOfBudget
from compilecheck.running.request import Answer, Request, Verdict
from compilecheck.search import sizes, traces
from compilecheck.verdicts.signature import Signature


def cheapest_form(session: Session, found: Finding) -> Finding:
    """A stand-in holds little but the culprit, so no rerun has to look for that, and one graph may be enough."""
    if not found.is_stand_in:
        return found
    whole = replace(found.request, rerun="new")
    if found.failure.direction == "backward" and not whole.place.device.emulated:
        half = replace(whole, probes=(EagerForward(),))
        if session.oracle.ask(half.unlisted()).answer(found.failure) is Answer.SAME:
            session.note(
                "The failure is in the backward graph, so the search over sizes did not compile the forward one."
            )
            return Finding(half, found.failure)
    return Finding(whole, found.failure)


def in_full(request: Request, cubins: Cubins) -> Request:
    """For a fresh process, which takes none of a search's shortcuts."""
    probes = tuple(each for each in request.probes if each != EagerForward())
    return replace(request, fresh=True, rerun="new", cubins=cubins, probes=probes)


def probe(base: Request, name: str, value: int) -> Request:
    return replace(base.at(**{name: value}), size=name, searched=True, cubins="last")


def expect_fresh(session: Session, base: Request, count: int) -> None:
    if not base.limits.need_a_clock:  # their imports would run beside a trial that is being timed
        session.runner.expect_fresh(base.place.recipe, count)


class Prober:
    """A compile error nearly always repeats, so the search goes on while the error is rerun and located."""

    def __init__(self, session: Session, base: Request, name: str) -> None:
        self.session, self.base, self.name = session, base, name
        self._asked: dict[int, Future[Verdict]] = {}
        self._errors: dict[int, Future[Signature]] = {}  # what the first attempt of each met

    def settled(self, search: Callable[[], sizes.Result]) -> sizes.Result:
        """The search's result, which rests on whole verdicts alone. A repeat runs no size a second time."""
        while True:
            result = search()
            wait(self._asked.values())
            if all(self._label(value) == label for value, label in result.seen.items()):
                return result

    @property
    def verdicts(self) -> dict[int, Verdict]:
        return {n: each.result() for n, each in self._asked.items() if each.done() and not _is_unpaid(each)}

    def request(self, value: int) -> Request:
        failures = self._failures()
        only_compile_errors = bool(failures) and all(each.stage in stages.COMPILE_STAGES for each in failures)
        return replace(probe(self.base, self.name, value), chases_compile_error=only_compile_errors)

    def __call__(self, values: list[int]) -> dict[int, str]:
        cubins = self._cubins()
        for value, request in {n: self.request(n) for n in values if n not in self._asked}.items():
            self._errors[value] = Future()
            self._asked[value] = self.session.oracle.submit(replace(request, cubins=cubins), partial(self._met, value))
        self._wait_for_any(values)
        expect_fresh(self.session, self.base, 2)  # on the first core that a probe leaves
        for value in values:
            self._wait_for_any([value])
        return {value: label for value in values if (label := self._label(value))}

    def _met(self, value: int, found: Signature) -> None:
        if found.is_compile_error:
            self._errors[value].set_result(found)

    def _wait_for_any(self, values: list[int]) -> None:
        news: list[Future[Any]] = [*(self._asked[n] for n in values), *(self._errors[n] for n in values)]
        wait(news, return_when=FIRST_COMPLETED)

    def _label(self, value: int) -> str | None:
        if not (future := self._asked[value]).done():
            return self._errors[value].result().id
        if _is_unpaid(future):
            return None
        return "timeout" if future.result().trial.kind == "timeout" else future.result().label

    def _failures(self) -> list[Failure | Signature]:
        errors = [each.result() for each in self._errors.values() if each.done()]
        return [*errors, *(each.failure for each in self.verdicts.values() if each.failure)]

    def _cubins(self) -> Cubins:
        """On a profile, Triton takes most of a trial's time, and has no say in a failure that comes before it."""
        failures = self._failures()
        early = failures and all(each.kind == "exception" and each.stage in stages.BEFORE_TRITON for each in failures)
        if not (early and self.base.place.device.emulated):
            return "last"
        self.session.note("The failure comes before Triton's compile, so most sizes were compiled only that far.")
        return "never"

    def limits(self, value: int) -> list[int]:
        try:
            return traces.limits(cause.visits(self.session.oracle.ask(cause.traced(self.request(value)))), value)
        except OutOfBudget:  # the next probe says so
            return []

    def failure_of(self, region: sizes.Region) -> Failure:
        failures = [each.failure for each in self.verdicts.values() if each.failure and each.label == region.signature]
        return next((each for each in failures if each.location), failures[0])


def _is_unpaid(future: Future[Verdict]) -> bool:
    return isinstance(future.exception(), OutOfBudget)
