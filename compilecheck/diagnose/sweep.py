"""`check` and `sweep`: the verdict at one point, or at each point of a grid."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from compilecheck.diagnose import sampling, side_by_side
from compilecheck.diagnose.finding import note_if_fixed
from compilecheck.diagnose.session import Session
from compilecheck.report.model import Params, Sighting
from compilecheck.report.result import Result, of_trials
from compilecheck.running.budget import OutOfBudget
from compilecheck.running.placement import Place
from compilecheck.running.request import Request, Verdict
from compilecheck.settings import command_line
from compilecheck.targets.posted import target as posted
from compilecheck.targets.proper_command import proper_command
from compilecheck.targets.scenario import Scenario
from compilecheck.targets.target import Target
from compilecheck.trial.purpose import Purpose


@dataclass
class Grid:
    shard: tuple[int, int] | None = None
    grid_id: str | None = None
    next_command: str | None = None
    sampled: list[str] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)


def check(session: Session, name: str, params: dict[str, list[Any]], args: Sequence[str] = ()) -> Result[Any]:
    programs = _programs(session, name, params, args)
    # Of a bug report, the question is only where it reproduces.
    if len(session.places.settings_for_each_torch()) > 1 and not posted.NAME.fullmatch(name):
        result = side_by_side.check(session, programs[0], params)
        return _concluded(session, programs[0], result, result.answer.verdicts)

    def trials(target: Target, where: Place) -> list[Verdict]:
        return run_grid(session, target, where, [target.point(params)], Purpose.CHECK)

    return _run(session, programs, Grid(), trials)


def sweep(
    session: Session,
    name: str,
    params: dict[str, list[Any]],
    args: Sequence[str] = (),
    shard: tuple[int, int] | None = None,
) -> Result[Grid]:
    answer = Grid(shard)

    def trials(target: Target, where: Place) -> list[Verdict]:
        if isinstance(target, Scenario) and target.variations:
            _run_sample(session, target, where, params, answer)
            return []
        grid = target.grid(params)
        if len(grid) == 1 and target.sizes and not params:
            session.note(f"Nothing was varied. Give values, such as -p {target.sizes[0]}=7,8,9.")
        return run_grid(session, target, where, _own_part(grid, answer, [target.digest, grid]))

    result = _run(session, _programs(session, name, params, args), answer, trials)
    if shard and result.finished and not session.oracle.ledger.trials:
        session.note("The grid has fewer points than there are shards, so this shard is empty.")
        result.conclusion = "nothing"
    return result


def _own_part(grid: list[Params], answer: Grid, defining: object) -> list[Params]:
    """`defining` is what the shards of one sweep must agree on."""
    if not answer.shard:
        return grid
    answer.grid_id = hashlib.sha256(json.dumps(defining).encode()).hexdigest()[:12]
    return grid[answer.shard[0] - 1 :: answer.shard[1]]


def _run_sample(session: Session, target: Scenario, where: Place, params: dict[str, list[Any]], answer: Grid) -> None:
    seed, open_ended = session.settings.seed, sampling.is_open_ended(session)
    shards = answer.shard[1] if answer.shard else 1
    sample = sampling.draw(session, target, where, params, seed, shards if open_ended else 0)
    # How far the list goes depends on the machine, but what is in it does not.
    defining = [target.digest, sorted(params.items()), seed, open_ended, where.environment.torch]
    answer.sampled = [target.name]
    try:
        run_grid(session, target, where, _own_part(sample.points, answer, defining))
    except OutOfBudget:
        if not any(trial.environment == where.environment.id for trial in session.oracle.ledger.trials):
            raise
    finally:
        answer.sightings += sampling.sightings(session, sample)


def _programs(session: Session, name: str, params: dict[str, list[Any]], args: Sequence[str]) -> list[Target]:
    return [session.read(each, params, args) for each in session.names_in(name, params, args)]


def _run(
    session: Session, programs: list[Target], answer: Grid, trials: Callable[[Target, Place], list[Verdict]]
) -> Result[Grid]:
    verdicts: list[Verdict] = []
    with session.step(f"the {session.run.action}", answer) as result:
        for read in programs:
            for target, where in session.places.each_torch(read):
                if read is not programs[-1] and "," not in (session.settings.torch or ""):
                    session.places.keep_warm(where.spec)
                verdicts += trials(target, where)
    return _concluded(session, programs[0], result, verdicts)


def _concluded(session: Session, read: Target, result: Result[Any], verdicts: list[Verdict]) -> Result[Any]:
    answer = result.answer
    result.conclusion = of_trials(session.oracle.ledger.trials)
    if result.conclusion == "nothing":
        for request in {verdict.request.place: verdict.request for verdict in verdicts}.values():
            note_if_fixed(session, request)
    if failed := next((verdict for verdict in verdicts if verdict.trial.failed), None):
        answer.next_command = _next_command(failed, verdicts)
    elif verdicts and (proper := proper_command(verdicts[0].request.target, verdicts[0].trial.reason or "")):
        session.note(f"{read.name} {proper[0]}.")
        answer.next_command = command_line(["check", *session.settings.flags(), "--", *proper[1]])
    return result


def _next_command(failed: Verdict, verdicts: list[Verdict]) -> str | None:
    """What helps with this failure. Most people want a cure, and a size only where there is a sign that it matters."""
    request, target, failure = failed.request, failed.request.target, failed.failure
    # A search cannot follow a flaky failure, and too many breaks or recompiles are explained on the spot.
    if not failure or failed.trial.status == "flaky" or (failure.kind == "limit" and failure.stage == "dynamo"):
        return None
    if failure.fault in ("program", "cache"):  # its cause says what to change
        return None
    if (covered := failed.trial.coverage) and covered.kernels and not covered.calls:  # torch compiled nothing
        return None
    others = (each.request for each in verdicts if each.trial.status == "pass")
    passes_at_another_size = request.size and any(
        each.place == request.place and each.at(**{request.size: 0}).params == request.at(**{request.size: 0}).params
        for each in others
    )
    has_sign = passes_at_another_size or failure.kind == "timeout" or set(target.sizes) & set(target.own_grid)
    if not (has_sign and target.sizes) or (failure.explanation and not failure.explanation.size_may_matter):
        return request.command("bisect", "--workarounds")
    size = request.size or target.sizes[0]
    # A script's other sizes are searched from the failing point, so it keeps them all.
    params = {name: value for name, value in request.params.items() if name != size or name not in target.own_grid}
    dim = ["--dim"] if size == target.sizes[0] else ["--dim", size]
    return replace(request, params=params).command("bisect", *dim)


def run_grid(
    session: Session, target: Target, where: Place, grid: list[Params], purpose: Purpose = Purpose.POINT
) -> list[Verdict]:
    varying = (name for name in target.sizes if len({point.get(name) for point in grid}) > 1)
    size = None if target.variations else next(varying, None)
    requests = [Request(target, where, point, purpose, size=size) for point in grid]
    session.progress.step(f"{target.name} on torch {where.environment.torch}", len(grid))
    # Small sizes first, so that a timeout spares the larger ones.
    if size:
        session.oracle.start(sorted(requests, key=lambda each: cast(int, each.params[size])))
    verdicts = session.oracle.ask_all(requests)
    session.oracle.ledger.put_last(verdict.trial for verdict in verdicts)
    return verdicts
