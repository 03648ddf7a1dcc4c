"""Workarounds, each proved by running the very lines that are offered."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from compilecheck.diagnose import cures, recorded, stage, traced_functions
from compilecheck.diagnose.cures import Cure
from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.proof import Proof
from compilecheck.diagnose.session import Session
from compilecheck.protocol.probes import Setup
from compilecheck.report.result import Result
from compilecheck.report.searches import Workaround
from compilecheck.running.request import Verdict
from compilecheck.search.answers import Answer
from compilecheck.search.shrink import shrink
from compilecheck.verdicts.answers import answer_of

_ENOUGH = 3
_SINGLE_OPERATORS = 2
_TRACED_FUNCTIONS = 4


@dataclass
class Workarounds:
    workarounds: list[Workaround] = field(default_factory=list)


def search(
    session: Session, found: Finding, stages: stage.Stages, stand_in: Finding | None = None
) -> Result[Workarounds]:
    """Only a pass counts: another error is no workaround. `stand_in` is a script with the same failure."""
    with session.step("the search for workarounds", Workarounds()) as result:
        session.progress.step("trying workarounds")
        _Search(session, found, stand_in or recorded.subject(session, found), result.answer.workarounds).run(stages)
        if not result.answer.workarounds:
            session.note("No workaround was found: every setting and backend that was tried fails too.")
    result.conclusion = "found" if result.answer.workarounds else "unknown"
    return result


class _Search:
    """A cure is tried first on the subject, which is quick. One that helps there is then proved on the program."""

    def __init__(self, session: Session, found: Finding, subject: Finding, working: list[Workaround]) -> None:
        self._session, self._failure, self._subject, self._working = session, found.failure, subject.request, working
        self._proof = Proof(session, found)

    def run(self, stages: stage.Stages) -> None:
        """From the narrowest change to the widest."""
        location = self._failure.location
        names = [*(step.name for step in stages.suspects), *(location.operators if location else ())]
        operators = list(dict.fromkeys(name for name in names if name.startswith(("aten.", "prims."))))
        self._offer([cures.in_aten([name]) for name in operators[:_SINGLE_OPERATORS]], 1)
        if operators and not self._working:
            self._offer(self._fewest_in_aten(operators), 1)
        if location and location.module and location.module_class:
            self._offer([cures.uncompiled(location.module_class)], _ENOUGH)
        first_failing = stages.ablation.first_failing_backend or "inductor"
        is_later = bool(location and (location.call or 1) > 1)
        settings = cures.settings(self._subject.place, first_failing == "inductor", is_later)
        options = [cures.option(*each) for each in (("dynamic", False), ("dynamic", True), ("fullgraph", False))]
        together = self._subject.varied("every setting", *(Setup(each.code) for each in settings)).unlisted()
        asked = [together, *(each.applied_to(self._subject) for each in options if self._working)]
        are_unlikely = answer_of(self._session.oracle.ask_all(asked)[0].trial, self._failure) is Answer.SAME
        self._offer(options if are_unlikely else [*settings, *options], _ENOUGH)
        if self._working:
            return
        # Giving up part of the compiler is offered only when nothing else works.
        if self._failure.stage == "dynamo":
            traced = traced_functions.in_packages(self._proof.traceback())
            self._offer([cures.untraced(*each) for each in traced[:_TRACED_FUNCTIONS]], 1)
        earlier = stage.BACKENDS[: stage.BACKENDS.index(first_failing)]
        self._offer([cures.option("backend", name) for name in reversed(earlier)], 1)
        if are_unlikely:  # one might still help alone, but a trial for each must not use up the budget before any cure
            self._offer(settings, _ENOUGH)

    def _offer(self, candidates: Sequence[Cure], enough: int) -> None:
        oracle, width = self._session.oracle, self._session.oracle.width
        for start in range(0, len(candidates), width):
            if len(self._working) >= enough:
                return
            batch = candidates[start : start + width]
            screened = [each for each in batch if not each.needs_program]
            verdicts = dict(zip(screened, oracle.ask_all(each.applied_to(self._subject) for each in screened)))
            for cure in batch:
                if len(self._working) < enough and (cure.needs_program or self._passes(verdicts[cure])):
                    self._prove(cure, verdicts.get(cure))

    def _prove(self, cure: Cure, screened: Verdict | None) -> None:
        """What the subject has shown is kept if the budget ends here, or if the program gives no verdict."""
        if screened:
            self._working.append(self._workaround(cure, screened, on_program=False))
        verdict = self._proof.run(cure)
        passes = self._passes(verdict)
        if screened and (passes or verdict.trial.status != "inconclusive"):
            self._working.pop()
        if not passes:
            return
        workaround = self._workaround(cure, verdict, on_program=True)
        proved_before = sum(bool(each.on_program) for each in self._working)
        self._working.insert(proved_before, workaround)
        if not proved_before:
            workaround.cost = self._proof.cost(cure, verdict)

    def _workaround(self, cure: Cure, verdict: Verdict, on_program: bool) -> Workaround:
        return Workaround(
            title=cure.title,
            code=cure.code,
            values_compared=not verdict.trial.compile_only,
            on_program=on_program,
            on_bad_cache=on_program and bool(self._proof.cache),
        )

    def _passes(self, verdict: Verdict) -> bool:
        return answer_of(verdict.trial, self._failure) is Answer.PASS

    def _fewest_in_aten(self, operators: list[str]) -> list[Cure]:
        """When no single operator will do, start from all of them and drop as many as possible."""

        def first_that_passes(choices: list[list[str]]) -> int | None:
            requests = (cures.in_aten(choice).applied_to(self._subject).unlisted() for choice in choices)
            return self._session.oracle.first(requests, self._passes)

        if first_that_passes([operators]) is None:
            return []
        return [cures.in_aten(shrink(operators, first_that_passes))]
