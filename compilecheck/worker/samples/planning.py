"""Lists the points for a sweep of a scenario with variations. That takes a look at its examples, and so torch."""

import functools
import itertools
from collections.abc import Callable

import torch

from compilecheck.authoring import Case
from compilecheck.protocol.answers import Planned
from compilecheck.protocol.jobs import Plan
from compilecheck.protocol.programs import ScenarioRun
from compilecheck.search.spread import Point, Subject, spread
from compilecheck.worker.programs import scenario
from compilecheck.worker.programs.source import Loader
from compilecheck.worker.samples import operators
from compilecheck.worker.samples.variations import rank_of

_UNKNOWN_RANK = 3


def plan(loader: Loader, task: Plan) -> Planned:
    given = dict(task.given)
    subjects: list[Callable[[], Subject]]
    if task.examples is None:
        try:
            names = [each for name in given.pop("op", ()) for each in operators.matching(str(name))]
        except LookupError as error:
            return Planned(problem=str(error))
        for name in given.get("dtype", ()):
            if not isinstance(getattr(torch, str(name), None), torch.dtype):
                return Planned(problem=f"torch has no dtype '{name}'. Use a name such as float32, bfloat16 or int64.")
        names = list(dict.fromkeys(names or operators.load()))
        subjects = [functools.partial(operators.subject, name, task.device_type) for name in names]
    else:
        subjects = [functools.partial(_own_subject, loader, each) for each in task.examples]
    points = list(itertools.islice(spread(subjects, given, task.seed, task.most_each), task.most))
    tried = {(str(each["op"]), str(each["dtype"])) for each in points if task.examples is None}
    excused = {f"{op} {dtype}": test for op, dtype in tried if (test := operators.excused(op, dtype, task.device_type))}
    return Planned(points, excused)


def _own_subject(loader: Loader, example: ScenarioRun) -> Subject:
    params: Point = dict(example.params)
    try:
        case: Case = scenario.example(loader, example, "cpu")
    except Exception:  # it may need a GPU; if it is broken, its trials will say how
        return Subject(params, [_UNKNOWN_RANK], True)
    return Subject(params, [rank_of(case.inputs)], case.backward)
