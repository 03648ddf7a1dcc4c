"""`check` and `sweep`: the verdict at one point, or at each point of a grid."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from compilecheck.diagnose.finding import note_if_fixed
from compilecheck.diagnose.session import Session
from compilecheck.report.model import Params
from compilecheck.report.result import Result, of_trials
from compilecheck.running.placement import Place
from compilecheck.running.request import Request, Verdict
from compilecheck.targets.target import Target


@dataclass
class Grid:
    shard: tuple[int, int] | None = None
    grid_id: str | None = None
    next_command: str | None = None


def check(session: Session, name: str, params: dict[str, list[Any]], args: Sequence[str] = ()) -> Result[Grid]:
    return _run(session, session.read(name, args), Grid(), lambda target: [target.point(params)])


def sweep(
    session: Session,
    name: str,
    params: dict[str, list[Any]],
    args: Sequence[str] = (),
    shard: tuple[int, int] | None = None,
) -> Result[Grid]:
    answer = Grid(shard)

    def points(target: Target) -> list[Params]:
        grid = target.grid(params)
        if len(grid) == 1 and target.sizes and not params:
            session.note(f"Nothing was varied. Give values, such as -p {target.sizes[0]}=7,8,9.")
        if shard:
            answer.grid_id = hashlib.sha256(json.dumps([target.digest, grid]).encode()).hexdigest()[:12]
        return grid[shard[0] - 1 :: shard[1]] if shard else grid

    result = _run(session, session.read(name, args), answer, points)
    if shard and result.finished and not session.oracle.ledger.trials:
        session.note("The grid has fewer points than there are shards, so this shard is empty.")
        result.conclusion = "nothing"
    return result


def _run(session: Session, read: Target, answer: Grid, points: Callable[[Target], list[Params]]) -> Result[Grid]:
    verdicts: list[Verdict] = []
    with session.step(f"the {session.run.action}", answer) as result:
        for target, where in session.each_torch(read):
            verdicts += run_grid(session, target, where, points(target))
    result.conclusion = of_trials(session.oracle.ledger.trials)
    if result.conclusion == "nothing":
        for request in {verdict.request.place: verdict.request for verdict in verdicts}.values():
            note_if_fixed(session, request)
    if failed := next((verdict for verdict in verdicts if verdict.trial.failed), None):
        answer.next_command = _next_command(failed)
    return result


def _next_command(failed: Verdict) -> str:
    request, target = failed.request, failed.request.target
    if not target.sizes:
        return request.command("bisect", "--stage")
    size = request.size or target.sizes[0]
    # A script's other sizes are searched from the failing point, so it keeps them all.
    params = {name: value for name, value in request.params.items() if name != size or name not in target.own_grid}
    return replace(request, params=params).command("bisect", "--dim", *[size] * (size != target.sizes[0]))


def run_grid(session: Session, target: Target, where: Place, grid: list[Params]) -> list[Verdict]:
    size = next((name for name in target.sizes if len({point.get(name) for point in grid}) > 1), None)
    requests = [Request(target, where, point, size=size) for point in grid]
    session.progress.step(f"{target.name} on torch {where.environment.torch}", len(grid))
    # Small sizes first, so that a timeout spares the larger ones.
    for request in sorted(requests, key=lambda each: each.params[size]) if size else []:  # type: ignore[arg-type, return-value]
        session.oracle.submit(request)
    verdicts = session.oracle.ask_all(requests)
    session.oracle.ledger.put_last(verdict.trial for verdict in verdicts)
    return verdicts
