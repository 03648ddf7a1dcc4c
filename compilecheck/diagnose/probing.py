"""Turns the sizes that a search asks about into trials."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from compilecheck import stages
from compilecheck.diagnose import cause
from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.session import Session
from compilecheck.protocol.jobs import Cubins
from compilecheck.protocol.probes import EagerForward
from compilecheck.report.model import Failure
from compilecheck.running.budget import OutOfBudget
from compilecheck.running.request import Request, Verdict
from compilecheck.search import traces
from compilecheck.search.answers import Answer
from compilecheck.search.sizes import Edge
from compilecheck.trial.purpose import Purpose
from compilecheck.verdicts.answers import answer_of


def cheapest_form(session: Session, found: Finding) -> Finding:
    """A stand-in holds little but the culprit, so no rerun has to look for that, and one graph may be enough."""
    if not found.is_stand_in:
        return found
    whole = replace(found.request, purpose=Purpose.SEARCH)
    if found.failure.direction == "backward" and not whole.place.device.emulated:
        half = replace(whole, probes=(EagerForward(),))
        if answer_of(session.oracle.ask(half.unlisted()).trial, found.failure) is Answer.SAME:
            session.note(
                "The failure is in the backward graph, so the search over sizes did not compile the forward one."
            )
            return Finding(half, found.failure)
    return Finding(whole, found.failure)


def in_full(request: Request, cubins: Cubins) -> Request:
    """For a fresh process, which takes none of a search's shortcuts."""
    probes = tuple(each for each in request.probes if each != EagerForward())
    return replace(request, purpose=Purpose.FRESH, cubins=cubins, probes=probes)


def probe(base: Request, name: str, value: int) -> Request:
    return replace(base.at(**{name: value}), size=name, purpose=Purpose.SEARCH, cubins="last")


class SizeTrials:
    """The `Problem` of a size search: one parameter of a target, and the verdict at each value so far."""

    def __init__(self, session: Session, base: Request, name: str) -> None:
        self.session, self.base, self.name = session, base, name
        self.verdicts: dict[int, Verdict] = {}
        self.followed: dict[str, Failure] = {}  # by signature. A timeout has no edge to follow
        self.first_edges: dict[str, Edge] = {}  # by signature, as they were shown

    def try_all(self, sizes: list[int]) -> list[int]:
        return self._learn(self.session.oracle.ask_affordable({n: self._probe(n) for n in sizes}))

    def try_some(self, sizes: Iterator[int]) -> list[int]:
        return self._learn(self.session.oracle.ask_some(sizes, self._probe))

    def failures(self) -> list[str]:
        return list(self.followed)

    def answer(self, size: int, failure: str) -> Answer:
        return answer_of(self.verdicts[size].trial, self.followed[failure])

    def passes(self, size: int) -> bool:
        """A size that was only compiled is no pass beside a wrong value."""
        answers = (self.answer(size, failure) for failure in self.followed)
        return self.verdicts[size].trial.status == "pass" and all(each is Answer.PASS for each in answers)

    def rejects(self, size: int) -> bool:
        return self.verdicts[size].trial.status == "invalid"

    def limits(self, size: int) -> list[int]:
        try:
            return traces.limits(cause.evaluations(self.session.oracle.ask(cause.traced(self.request(size)))), size)
        except OutOfBudget:  # the next trial says so
            return []

    def label(self, size: int) -> str:
        """What the report lists for the size."""
        verdict = self.verdicts[size]
        if verdict.trial.status == "pass" and not self.passes(size):
            return "inconclusive"
        return "timeout" if verdict.trial.kind == "timeout" else verdict.label

    def request(self, size: int) -> Request:
        failures = self._all_failures()
        only_compile_errors = bool(failures) and all(each.stage in stages.COMPILE_STAGES for each in failures)
        chased = replace(self.base.chased, is_compile_error=only_compile_errors)
        return replace(probe(self.base, self.name, size), chased=chased)

    def _all_failures(self) -> list[Failure]:
        return [each.failure for each in self.verdicts.values() if each.failure]

    def _probe(self, size: int) -> Request:
        """On a profile, Triton takes most of a trial's time, and has no say in a failure that comes before it."""
        failures = self._all_failures()
        early = failures and all(each.kind == "exception" and each.stage in stages.BEFORE_TRITON for each in failures)
        if not (early and self.base.place.device.emulated):
            return self.request(size)
        self.session.note("The failure comes before Triton's compile, so most sizes were compiled only that far.")
        return replace(self.request(size), cubins="never")

    def _learn(self, new: dict[int, Verdict]) -> list[int]:
        self.verdicts |= new
        for verdict in new.values():
            if (failure := verdict.failure) and verdict.trial.status == "fail" and failure.kind != "timeout":
                known = self.followed.setdefault(verdict.label, failure)
                if failure.location and not known.location:
                    self.followed[verdict.label] = failure
        self._show_first_edges()
        if self.followed:
            self.session.oracle.expect_fresh(self.base)
        return list(new)

    def _show_first_edges(self) -> None:
        """Testing a rule takes far longer than finding an edge, which may be all that the user is waiting for."""
        for failure in [each for each in self.followed if each not in self.first_edges]:
            for a, b in itertools.pairwise(sorted(self.verdicts)):
                sides = {self.answer(n, failure): n for n in (a, b)}
                if b == a + 1 and sides.keys() == {Answer.PASS, Answer.SAME}:
                    edge = self.first_edges[failure] = Edge(sides[Answer.PASS], sides[Answer.SAME])
                    self.session.progress.found(
                        f"{edge_text(self.name, edge.passing, edge.failing)} (not yet confirmed)"
                    )
                    break


def edge_text(name: str, passing: int, failing: int) -> str:
    return f"{name}={passing} passes, {name}={failing} fails"
