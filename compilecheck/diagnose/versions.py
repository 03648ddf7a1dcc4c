"""`bisect --versions`: which torch build broke the target, or fixed it."""

import contextlib
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from compilecheck.builds.environments import BrokenBuild
from compilecheck.builds.index import Build
from compilecheck.diagnose import difference, recorded
from compilecheck.diagnose.commits import commit_on_main
from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.session import Session
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.report.result import Result
from compilecheck.report.searches import Transition
from compilecheck.running import placement
from compilecheck.running.request import Request, Verdict
from compilecheck.search import ordered
from compilecheck.search.answers import Answer
from compilecheck.settings import Settings
from compilecheck.targets.target import SourceFile, Target
from compilecheck.transplant.clone import Clone
from compilecheck.verdicts.answers import answer_of

_IN_EVERY_BUILD = {"torch", "functorch", "triton", "numpy", "compilecheck"}
_LOOKS = 7  # builds tried between ends that agree


@dataclass
class Versions:
    transitions: list[Transition] = field(default_factory=list)


def split_range(text: str) -> tuple[str, str]:
    first, colon, last = text.partition(":")
    if not (first and colon and last):
        raise UsageError(f"Cannot read --versions {text}. Write A:B, such as 2.10.0:2.14.0 or 2026-05-01:nightly.")
    return first.strip(), last.strip()


def bisect_program(
    session: Session,
    name: str,
    params: dict[str, list[Any]],
    args: Sequence[str],
    span: str,
    with_cause: bool = True,
    clone: Clone | None = None,
) -> Result[Versions]:
    """A program that needs more than torch is recorded here first, so that no build needs its packages."""
    split_range(span)
    target = session.read(name, params, args)
    if _needs_packages(target) and not session.settings.packages:
        with (
            contextlib.suppress(NoVerdict, UsageError),
            session.places.on(target, replace(session.settings, index=None)) as here,
        ):
            request = Request(*here, here[0].point(params))
            verdict = session.oracle.ask(request)
            if (
                verdict.failure
                and (subject := recorded.subject(session, Finding(request, verdict.failure))).is_stand_in
            ):
                target, params = subject.request.target, {}
    result = bisect(session, target, params, span)
    for transition in result.answer.transitions if with_cause else ():
        difference.name_change(session, target, params, transition, clone)
    return result


def _needs_packages(target: Target) -> bool:
    if not isinstance(target, SourceFile):
        return True
    texts = [target.text, *target.neighbours.values()]
    imported = {name for text in texts for name in re.findall(r"(?m)^\s*(?:import|from) +(\w+)", text)}
    own = {re.split(r"[/.]", path)[0] for path in target.neighbours}
    return bool(imported - own - _IN_EVERY_BUILD - sys.stdlib_module_names)


def bisect(
    session: Session,
    target: Target,
    params: dict[str, list[Any]],
    span: str,
    settings: Settings | None = None,
    looks: int = _LOOKS,
) -> Result[Versions]:
    settings = replace(settings or session.settings, python=None)
    session.progress.step("listing torch builds")
    with session.places.index(settings, target.names_cuda) as index:
        builds = index.between(*split_range(span))
    verdicts: dict[int, Verdict] = {}

    seen: dict[int, ordered.Label] = {}

    def try_build(position: int) -> None:
        build = builds[position]
        try:
            with session.places.on(target, replace(settings, torch=str(build)), build) as (known, where):
                session.progress.step(f"trying torch {build}")
                verdicts[position] = session.oracle.ask(Request(known, where, known.point(params)))
        except (BrokenBuild, placement.DoesNotImport) as error:
            session.note(f"Skipped torch {build}: {error}")
            return
        trial = verdicts[position].trial
        is_unrun = trial.status == "pass" and trial.compile_only
        session.progress.found(f"torch {build}: {'compiled but not run' if is_unrun else trial.status}")
        seen.update(labels(verdicts))  # a new failure may be one that an earlier pass could not have shown

    def probe(positions: list[int]) -> list[ordered.Label]:
        for position in positions:
            try_build(position)
        return [seen.get(position, Answer.UNKNOWN) for position in positions]

    with session.step("the search over versions", Versions()) as result:
        ordered.explore(probe, len(builds), seen, looks=looks)
    changes = ordered.changes(seen)
    result.answer.transitions += [_transition(target, builds, verdicts, change) for change in changes]
    judged = [label for label in seen.values() if label is not Answer.UNKNOWN]
    any_fails = any(label is not Answer.PASS for label in judged)
    if 0 < len(judged) < len(builds):
        session.note(
            f"{len(judged)} of {len(builds)} builds gave a verdict. A brief change among the rest could be missed."
        )
    if any_fails and not changes:
        session.note("It fails in the same way on every build that gave a verdict.")
    if changes or (len(judged) >= 2 and result.finished):
        result.conclusion = "found" if any_fails else "nothing"
    return result


def _transition(
    target: Target, builds: list[Build], verdicts: dict[int, Verdict], change: ordered.LabelChange
) -> Transition:
    before, after = verdicts[change.before], verdicts[change.after]
    return Transition(
        target=target.name,
        before=str(builds[change.before]),
        after=str(builds[change.after]),
        change=kind_of_change(before, after),
        signature_before=before.trial.signature,
        signature_after=after.trial.signature,
        untested=[str(build) for build in builds[change.before + 1 : change.after]],
        compare_url=_compare_url(builds[change.after], before, after),
    )


def kind_of_change(before: Verdict, after: Verdict) -> Literal["broke", "fixed", "changed"]:
    if not before.failure:
        return "broke"
    return "changed" if after.failure else "fixed"


def labels(verdicts: dict[int, Verdict]) -> dict[int, ordered.Label]:
    """A build passes only if it would have shown each of the failures that other builds have."""
    failures = [each.failure for each in verdicts.values() if each.failure and each.trial.status == "fail"]

    def label(verdict: Verdict) -> ordered.Label:
        if verdict.trial.status == "fail":
            return verdict.label
        if not failures:
            return Answer.PASS if verdict.trial.status == "pass" else Answer.UNKNOWN
        return (
            Answer.PASS if all(answer_of(verdict.trial, each) is Answer.PASS for each in failures) else Answer.UNKNOWN
        )

    return {position: label(verdict) for position, verdict in verdicts.items()}


def _compare_url(build: Build, *sides: Verdict) -> str | None:
    commits = [side.request.place.environment.git_version or "" for side in sides]
    if not all(re.fullmatch(r"[0-9a-f]{40}", commit) for commit in commits):
        return None
    if build.date:
        on_main = [commit_on_main(commit) for commit in commits]
        commits = [commit for commit in on_main if commit] if all(on_main) else commits
    return f"https://github.com/pytorch/pytorch/compare/{commits[0]}...{commits[1]}"
