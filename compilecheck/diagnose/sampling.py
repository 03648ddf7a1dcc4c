"""For a scenario with variations: which of its countless points to try, and what they found."""

import os
from dataclasses import dataclass, replace
from typing import Any

from compilecheck.authoring import VARIED
from compilecheck.diagnose.session import Session
from compilecheck.errors import UsageError, suggest
from compilecheck.protocol.answers import Planned
from compilecheck.protocol.jobs import Plan
from compilecheck.report.model import Params, Sighting
from compilecheck.running import placement
from compilecheck.running.placement import Place
from compilecheck.running.request import Request
from compilecheck.search.spread import VARIATIONS
from compilecheck.targets.scenario import Scenario
from compilecheck.targets.target import GRID_POINTS

POINTS, POINTS_EACH = 400, 60  # in all, and for one operator or example
_FASTEST = 2  # trials a second on one core, which none reaches


@dataclass
class Drawn:
    target: Scenario
    place: Place
    planned: Planned

    @property
    def points(self) -> list[Params]:
        return [dict(point) for point in self.planned.points]


def is_open_ended(session: Session) -> bool:
    """The user said how long to go on, so using that up is the plan."""
    return bool(session.settings.budget or session.settings.max_trials)


def draw(
    session: Session, target: Scenario, where: Place, params: dict[str, list[Any]], seed: int, shards: int = 0
) -> Drawn:
    """With `shards`, there are enough points for that many runs to use up their budgets."""
    given, settings = target.typed(params), session.settings
    for name in given.get("variation", ()):
        if name not in VARIATIONS:
            raise UsageError(f"There is no variation '{name}'. {suggest(str(name), VARIATIONS)}")
    for name in ("stretch", "sample") if target.draws_on_op_db else ("stretch",):
        if any(isinstance(value, int) and value < 0 for value in given.get(name, ())):
            raise UsageError(f"The parameter '{name}' must be zero or more.")
    examples = None
    if not target.draws_on_op_db:
        own = replace(target, params={name: each for name, each in target.params.items() if name not in VARIED})
        examples = [own.program(point) for point in own.grid({name: given.pop(name) for name in given.keys() - VARIED})]
    most, most_each = POINTS, POINTS_EACH
    if shards:
        in_time = (settings.budget or GRID_POINTS) * session.oracle.width * _FASTEST
        most = most_each = min(GRID_POINTS, shards * int(min(in_time, settings.max_trials or GRID_POINTS) + 1))
    session.progress.step("choosing samples")
    device_type = "cuda" if where.device.generates_cuda else "cpu"
    writes = settings.writes_of(target.is_the_users)
    task = Plan(examples, given, device_type, seed, most, most_each, cwd=os.getcwd(), timeout=900, writes=writes)
    planned = placement.ask_warm(session.runner, where, task, Planned)
    if planned.problem or not planned.points:
        raise UsageError(planned.problem or "No sample fits these parameters. Try another dtype or variation.")
    return Drawn(target, where, planned)


def sightings(session: Session, sample: Drawn) -> list[Sighting]:
    """The simplest point at which each operator showed each failure."""
    target, found = sample.target, {}
    trials = [
        trial
        for trial in session.oracle.ledger.trials
        if trial.signature and (trial.target, trial.environment) == (target.name, sample.place.environment.id)
    ]
    for trial in sorted(trials, key=lambda each: _complexity(each.params), reverse=True):
        subject = target.subject_at(trial.params) or target.function
        found[trial.signature, trial.identity, subject] = Sighting(
            signature=str(trial.signature),
            identity=trial.identity,
            subject=subject,
            params=trial.params,
            command=Request(target, sample.place, trial.params).command("triage"),
            expected_by=sample.planned.excused.get(f"{subject} {trial.params.get('dtype')}"),
        )
    return sorted(found.values(), key=lambda each: (each.subject, _complexity(each.params)))


def _complexity(params: Params) -> tuple[int, str]:
    changes = sum(params.get(name, default) != default for name, default in VARIED.items() if name != "axis")
    return changes + (params.get("dtype", "float32") != "float32"), f"{params.get('stretch'):>9} {params}"
