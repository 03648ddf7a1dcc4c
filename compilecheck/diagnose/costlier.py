"""`bisect --versions --follow`: from which torch build on the program is slower, or needs more memory."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from compilecheck.builds import index
from compilecheck.builds.environments import BrokenBuild
from compilecheck.diagnose import side_by_side
from compilecheck.diagnose.session import Session
from compilecheck.diagnose.side_by_side import Column
from compilecheck.diagnose.versions import split_range
from compilecheck.errors import UsageError
from compilecheck.report.builds import BuildResult, CallCost
from compilecheck.report.result import Result
from compilecheck.report.searches import Transition
from compilecheck.running import placement
from compilecheck.running.request import Request
from compilecheck.search import ordered
from compilecheck.search.answers import Answer
from compilecheck.targets.posted import target as posted
from compilecheck.verdicts.between_builds import MARGIN

_WORSE: dict[str, Literal["got slower", "needs more memory"]] = {"time": "got slower", "memory": "needs more memory"}


@dataclass
class Costlier:
    transitions: list[Transition] = field(default_factory=list)
    builds: list[BuildResult] = field(default_factory=list)


def bisect(
    session: Session, name: str, params: dict[str, list[Any]], args: Sequence[str], span: str, follow: str
) -> Result[Costlier]:
    if follow not in _WORSE:
        raise UsageError(f"--follow takes time or memory, not '{follow}'.")
    if posted.NAME.fullmatch(name):
        raise UsageError(
            "--follow times a program of your own. Save the report's program as a script, if you trust it."
        )
    target = session.read(name, params, args)
    session.progress.step("listing torch builds")
    with session.places.index(session.settings, target.names_cuda) as listing:
        builds = listing.between(*split_range(span))
    measured: dict[int, BuildResult] = {}
    seen: dict[int, ordered.Label] = {}

    def start(build: index.Build, stack: contextlib.ExitStack) -> Column:
        settings = replace(session.settings, torch=str(build))
        known, where = stack.enter_context(session.places.on(target, settings, build))
        return side_by_side.start(session, Request(known, where, known.point(params)), stack)

    def probe(positions: list[int]) -> list[ordered.Label]:
        for position in positions:
            try:
                with contextlib.ExitStack() as stack:
                    column = start(builds[position], stack)
                    side_by_side.compare(session, [first, column], by_the_clock=follow == "time")
            except (BrokenBuild, placement.DoesNotImport) as error:
                session.note(f"Skipped torch {builds[position]}: {error}")
                continue
            measured[position] = column.build
            seen.update(labels(measured, follow))
            said = {Answer.SAME: _WORSE[follow], Answer.PASS: "no worse", Answer.UNKNOWN: "cannot tell"}
            session.progress.found(f"torch {builds[position]}: {said[Answer(seen[position])]}")
        return [seen.get(position, Answer.UNKNOWN) for position in positions]

    with session.step("the search over versions", Costlier()) as result, contextlib.ExitStack() as stack:
        first = start(builds[0], stack)
        measured[0], seen[0] = first.build, Answer.PASS
        if problem := side_by_side.why_no_measure(session, first):
            session.note(problem)
        else:
            ordered.explore(probe, len(builds), seen)
    result.answer.builds = [_without_seconds(measured[position]) for position in sorted(measured)]
    result.answer.transitions = [
        Transition(
            target=target.name,
            before=str(builds[change.before]),
            after=str(builds[change.after]),
            change=_WORSE[follow] if seen[change.after] is Answer.SAME else "recovered",
            untested=[str(build) for build in builds[change.before + 1 : change.after]],
        )
        for change in ordered.changes(seen)
    ]
    if result.answer.transitions:
        result.conclusion = "found"
    elif seen.get(len(builds) - 1) is Answer.PASS:
        session.note(f"In {follow}, torch {builds[-1]} is no worse than {builds[0]}, so no build between was tried.")
        result.conclusion = "nothing"
    return result


def labels(measured: Mapping[int, BuildResult], follow: str) -> dict[int, ordered.Label]:
    """`SAME` for a build that is worse than the first, which is at position 0."""
    others = {position: build for position, build in measured.items() if position}
    worse = [call for build in others.values() for call in build.calls if getattr(call, follow) == "more"]

    def is_no_worse(call: CallCost) -> bool:
        if follow == "memory":
            return call.memory is not None
        # On a busy machine the interval is wide. It need only keep clear of the slowdown that is being followed.
        slow = min((each.ratio.low for each in worse if each.ratio), default=MARGIN)
        return call.ratio is not None and call.ratio.median <= MARGIN and call.ratio.high <= slow

    def label(build: BuildResult) -> Answer:
        if any(getattr(call, follow) == "more" for call in build.calls):
            return Answer.SAME
        followed = [call for call in build.calls if not worse or call.kind in {each.kind for each in worse}]
        return Answer.PASS if followed and all(map(is_no_worse, followed)) else Answer.UNKNOWN

    return {position: label(build) for position, build in others.items()}


def _without_seconds(build: BuildResult) -> BuildResult:
    """Each build took turns with the first at another time, so only their ratios can stand side by side."""
    calls = [call.model_copy(update={"seconds": None}) for call in build.calls]
    return build.model_copy(update={"calls": calls, "call_seconds": None})
