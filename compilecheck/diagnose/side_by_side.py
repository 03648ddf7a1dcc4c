"""One program under several torch builds: each build's verdict, and its costs and results against the first's."""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from packaging.version import Version

from compilecheck.diagnose.session import Session
from compilecheck.protocol.caches import KeepCaches
from compilecheck.protocol.events import RanBackward
from compilecheck.protocol.jobs import Identify
from compilecheck.protocol.outcomes import Raised
from compilecheck.protocol.timing import NotTimed
from compilecheck.protocol.turns import CallKind, TakeTurns
from compilecheck.report.builds import BuildResult, CallCost
from compilecheck.report.model import Trial
from compilecheck.report.result import Result
from compilecheck.running import together
from compilecheck.running.request import Request, Verdict
from compilecheck.running.together import Side
from compilecheck.targets.target import Target
from compilecheck.trial import second_start
from compilecheck.trial.purpose import Purpose
from compilecheck.verdicts import between_builds
from compilecheck.verdicts.judgement import summary


@dataclass
class Column:
    verdict: Verdict
    caches: str  # as its first start has left them
    build: BuildResult


@dataclass
class SideBySide:
    builds: list[BuildResult] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    next_command: str | None = None


def check(session: Session, target: Target, params: dict[str, list[Any]]) -> Result[SideBySide]:
    columns: list[Column] = []
    with session.step("the check", SideBySide()) as result, contextlib.ExitStack() as stack:
        for settings in session.places.settings_for_each_torch():
            known, where = stack.enter_context(session.places.on(target, settings))
            columns.append(start(session, Request(known, where, known.point(params)), stack))
            result.answer.builds.append(columns[-1].build)
            result.answer.verdicts.append(columns[-1].verdict)
        compare(session, columns)
        result.answer.next_command = _bisect_command(columns)
    return result


def start(session: Session, request: Request, stack: contextlib.ExitStack) -> Column:
    """The build's verdict, from a start with empty caches and a second one. The caches last as long as `stack`."""
    place, caches = request.place, stack.enter_context(second_start.new_folder())
    if request.target.own_process and not place.spec.toolchain.exists():
        # A warm parent builds the precompiled header, which must not count as this build's compile time.
        with session.runner.keeping_warm(place.spec.for_recordings):
            session.runner.run(place.spec.for_recordings, Identify(), False, threading.Event())
    session.progress.step(f"{request.target.name} on torch {place.environment.torch}")
    probes = () if place.device.emulated else (KeepCaches(caches, is_timed=True),)
    verdict = session.oracle.ask(replace(request, purpose=Purpose.BUILD, probes=probes))
    trial = verdict.trial
    whole = trial.coverage if _ran_to_its_end(trial) else None
    build = BuildResult(
        torch=place.environment.public_torch,
        verdict=verdict.label,
        compile_seconds=trial.compile_seconds if whole else None,
        second_start=trial.second_start,
        over_eager=max((each.ratio for each in trial.timings), default=None),
        memory_growth=trial.memory_growth,
        graph_breaks=whole.graph_breaks if whole else None,
        recompiles=whole.recompiles if whole else None,
    )
    return Column(verdict, caches, build)


def _ran_to_its_end(trial: Trial) -> bool:
    return trial.status == "pass" or trial.kind == "limit" or any(each.hit_limit for each in trial.recompiles)


def compare(session: Session, columns: Sequence[Column], by_the_clock: bool = True) -> None:
    """Fills in each column's build. Without `by_the_clock`, no effort goes into settling the times."""
    first = columns[0]
    for column in columns[1:]:
        if _ran_to_its_end(first.verdict.trial) and _ran_to_its_end(column.verdict.trial):
            came_and_went = between_builds.came_and_went(first.verdict.trial, column.verdict.trial)
            column.build.came, column.build.went = came_and_went
    if problem := why_no_measure(session, first):
        session.note(problem)
        return
    if len(columns := [each for each in columns if _runs(each.verdict.trial)]) < 2:
        return
    session.progress.step(f"timing torch {', '.join(each.build.torch for each in columns)} in turns")
    runs = [_run_together(session, columns, by_the_clock)]
    _fill_in(columns, runs)
    unconfirmed = [call for each in columns for call in each.build.calls if call.time in ("more", "less")]
    for call in unconfirmed:
        call.time = "cannot tell"
    if by_the_clock and unconfirmed:
        session.progress.step("timing them again, in new processes")  # one process can be slow by bad luck
        runs.append(_run_together(session, columns, by_the_clock))
        _fill_in(columns, runs)
    if by_the_clock and any(call.time == "cannot tell" for each in columns for call in each.build.calls):
        session.note("Some times may differ by more or by less than a tenth. An idle machine gives closer intervals.")
    for column, side in zip(columns, runs[0]):
        if problem := _why_not_timed(side):
            session.note(f"On torch {column.build.torch}, {problem}.")


def why_no_measure(session: Session, first: Column) -> str | None:
    request = first.verdict.request
    if request.place.device.emulated or (request.target.names_cuda and not request.place.device.takes_gpu):
        why = "that needs a real GPU"
    elif session.settings.ray:
        why = "they have to take turns on one machine, which --ray does not promise"
    elif request.job().writes.are_real:
        why = "the program's writes are real, and it would run several times at once"
    elif not _runs(first.verdict.trial):
        why = f"the program does not run on the first, torch {first.build.torch}"
    else:
        return None
    return f"Results, run time and peak memory were not compared between the builds, because {why}."


def _runs(trial: Trial) -> bool:
    """Wrong values take their time like right ones."""
    return trial.status != "invalid" and trial.kind not in ("exception", "signal", "timeout")


def _run_together(session: Session, columns: Sequence[Column], by_the_clock: bool) -> list[Side]:
    attempts = [each.verdict.attempt for each in columns]
    ends = [second_start.calls_to_last_compile(each) for each in attempts]
    calls = max(filter(None, ends), default=session.settings.calls)
    backward = any(each.last(RanBackward) for each in attempts)
    requests = [
        replace(each.verdict.request, probes=(KeepCaches(each.caches), TakeTurns(backward, calls, each.caches)))
        for each in columns
    ]
    is_settled = between_builds.is_settled if by_the_clock else lambda first, other: True
    return together.run(session.runner, session.oracle.budget, requests, is_settled)


def _fill_in(columns: Sequence[Column], runs: list[list[Side]]) -> None:
    first = runs[0][0]
    for position, column in enumerate(columns):
        build, side = column.build, runs[0][position]
        build.calls = [_cost(kind, position, runs) for kind in side.calls]
        build.call_seconds = max((each.seconds.median for each in build.calls if each.seconds), default=None)
        build.peak_bytes = max((each.peak_bytes for each in build.calls if each.peak_bytes is not None), default=None)
        both_pass = columns[0].verdict.trial.status == column.verdict.trial.status == "pass"
        found = [
            between_builds.of_results(first.calls[kind].results, ready.results, both_pass)
            for kind, ready in side.calls.items()
            if position and kind in first.calls
        ]
        if found:
            build.results, build.results_detail = between_builds.worst(found)


def _cost(kind: CallKind, position: int, runs: list[list[Side]]) -> CallCost:
    peak = runs[0][position].calls[kind].peak_bytes
    cost = CallCost(function=kind.function, inputs=kind.inputs, backward=kind.backward, peak_bytes=peak)
    timed = [(run[0].rounds[kind], run[position].rounds[kind]) for run in runs if kind in run[position].rounds]
    if timed:
        cost.seconds = between_builds.seconds_of([own for _, own in timed])
    if timed and position:
        cost.ratio = between_builds.ratio_of(timed)
        cost.time = between_builds.of_time(cost.ratio) if len(timed) == len(runs) else "cannot tell"
    first = runs[0][0].calls.get(kind)
    if position and first and first.peak_bytes is not None and peak is not None:
        cost.memory = between_builds.of_memory(first.peak_bytes, peak)
    return cost


def _why_not_timed(side: Side) -> str | None:
    if problem := side.attempt.last(NotTimed):
        return problem.reason
    if isinstance(outcome := side.attempt.outcome, Raised):
        return f"the run beside the other builds ended early ({summary(outcome.traceback)})"
    if side.attempt.stopped or not side.calls:
        return "the run beside the other builds did not get to every call of torch.compile"
    if untimed := next((kind for kind in side.calls if kind not in side.rounds), None):
        return f"{untimed.function} was not timed, because not every build could repeat the same call"
    return None


def _bisect_command(columns: Sequence[Column]) -> str | None:
    """Only a build that is newer than the first can be the end of a search."""
    for build in (each.build for each in columns[1:] if Version(each.build.torch) > Version(columns[0].build.torch)):
        for follow in ("time", "memory"):
            if any(getattr(call, follow) == "more" for call in build.calls):
                request = columns[0].verdict.request
                anywhere = replace(request.place, settings=replace(request.place.settings, torch=None))
                span = f"{columns[0].build.torch}:{build.torch}"
                return replace(request, place=anywhere).command("bisect", "--versions", span, "--follow", follow)
    return None
