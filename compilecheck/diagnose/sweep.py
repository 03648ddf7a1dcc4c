"""`check` and `sweep`: the verdict at one point, or at each point of a grid."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from compilecheck.diagnose.session import Session
from compilecheck.exits import FAILED, NO_VERDICT, PASSED
from compilecheck.report.model import Params, Trial
from compilecheck.running.oracle import OutOfBudget
from compilecheck.running.placement import Place
from compilecheck.running.request import Request, Verdict
from compilecheck.targets import target as targets
from compilecheck.targets.target import Target


def check(session: Session, name: str, params: dict[str, list[Any]], args: Sequence[str] = ()) -> None:
    _run(session, name, args, lambda target: [target.point(params)])


def sweep(
    session: Session,
    name: str,
    params: dict[str, list[Any]],
    args: Sequence[str] = (),
    shard: tuple[int, int] | None = None,
) -> None:
    def points(target: Target) -> list[Params]:
        grid = target.grid(params)
        if len(grid) == 1 and target.sizes and not params:
            session.note(f"Nothing was varied. Give values, such as -p {target.sizes[0]}=7,8,9.")
        if shard:
            session.report.shard = shard
            session.report.grid_id = hashlib.sha256(json.dumps([target.digest, grid]).encode()).hexdigest()[:12]
        return grid[shard[0] - 1 :: shard[1]] if shard else grid

    _run(session, name, args, points)
    if shard and not session.report.trials:
        session.note("The grid has fewer points than there are shards, so this shard is empty.")
        session.report.exit_code = PASSED


def _run(session: Session, name: str, args: Sequence[str], points: Any) -> None:
    report = session.report
    read = targets.read(name, tuple(args))
    report.target = read.name
    verdicts: list[Verdict] = []
    try:
        for target, where in session.each_torch(read):
            verdicts += run_grid(session, target, where, points(target))
    except OutOfBudget:
        session.note("The budget ran out before every point was tried.")
        report.exit_code = verdict_code(report.trials) or NO_VERDICT
        return
    report.exit_code = verdict_code(report.trials)
    if report.exit_code == PASSED:
        for request in {verdict.request.place: verdict.request for verdict in verdicts}.values():
            session.note_if_fixed(request)
    if failed := next((verdict.request for verdict in verdicts if verdict.trial.failed), None):
        size = failed.size or next(iter(failed.target.sizes), None)
        options = ["--dim", size] if failed.size and failed.size != failed.target.sizes[0] else ["--dim"]
        kept = replace(failed, params=failed.params if not failed.target.is_scenario else _without(failed.params, size))
        report.next_command = kept.command("bisect", *options) if size else failed.command("bisect", "--stage")


def verdict_code(trials: Sequence[Trial]) -> int:
    """The exit code of `check` and `sweep`."""
    statuses = {trial.status for trial in trials}
    if statuses & {"fail", "flaky"}:
        return FAILED
    return PASSED if "pass" in statuses and "inconclusive" not in statuses else NO_VERDICT


def _without(params: Params, name: str | None) -> Params:
    return {key: value for key, value in params.items() if key != name}


def run_grid(session: Session, target: Target, where: Place, grid: list[Params]) -> list[Verdict]:
    size = next((name for name in target.sizes if len({point.get(name) for point in grid}) > 1), None)
    requests = [Request(target, where, point, size=size) for point in grid]
    session.progress.step(f"{target.name} on torch {where.environment.torch}", len(grid))
    # Small sizes first, so that a timeout spares the larger ones.
    for request in sorted(requests, key=lambda each: each.params[size]) if size else []:  # type: ignore[arg-type, return-value]
        session.oracle.submit(request)
    verdicts = session.oracle.ask_all(requests)
    in_order = {id(verdict.trial): verdict.trial for verdict in verdicts}  # the grid's, not as they finished
    session.report.trials = [*(each for each in session.report.trials if id(each) not in in_order), *in_order.values()]
    return verdicts
