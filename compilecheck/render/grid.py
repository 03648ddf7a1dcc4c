"""The pass/fail grid: one varying parameter across, the others down."""

import re
from typing import Any

from compilecheck.render import phrases
from compilecheck.render.document import Block, Table, Text
from compilecheck.report.model import Report, Trial

_MOST_COLUMNS = 6
_TORCH, _DEVICE = " torch", " on"  # the space keeps them apart from any parameter


def grid(report: Report, trials: list[Trial], most_rows: int | None) -> list[Block]:
    legend = phrases.Legend(report)
    places = {place.id: place for place in report.environments}
    # A search tries builds in no order.
    ages = {place.id: [int(part) for part in re.findall(r"\d+", place.torch)] for place in report.environments}
    trials = sorted(trials, key=lambda trial: ages.get(trial.environment, []))
    points: list[dict[str, Any]] = []
    for trial in trials:
        place = places.get(trial.environment)
        points.append(trial.params | ({_TORCH: place.torch, _DEVICE: place.place} if place else {}))
    values = {
        name: list(dict.fromkeys(str(each.get(name, "")) for each in points))
        for point in points[:1] + points[-1:]
        for name in point
    }
    varying = [name for name in values if len(values[name]) > 1]
    fitting = [name for name in varying if len(values[name]) <= _MOST_COLUMNS]
    sizes = [name for name in fitting if type(points[0].get(name)) is int]
    across = None
    if _TORCH in fitting:
        across = _TORCH
    elif fitting and len(varying) > 1:
        across = sizes[0] if sizes else fitting[-1]
    down = [name for name in varying if name != across]
    rows: dict[tuple[str, ...], dict[str, Trial]] = {}
    for point, trial in zip(points, trials):
        rows.setdefault(tuple(str(point.get(name, "")) for name in down), {})[str(point.get(across or "", ""))] = trial
    columns = values[across] if across else [""]
    titles = [f"{across.strip()}={columns[0]}", *columns[1:]] if across else ["result"]
    shown = list(rows.items())
    if most_rows and len(shown) > most_rows:
        shown = [row for row in shown if any(trial.status != "pass" for trial in row[1].values())][:most_rows]
    table = Table(
        [*(name.strip() for name in down), *titles],
        [
            [*map(Text, key), *(legend.cell(cells[each]) if each in cells else Text("") for each in columns)]
            for key, cells in shown
        ],
    )
    blocks: list[Block] = [table] if shown else []
    if len(shown) < len(rows):
        blocks.append(Text(f"{len(rows) - len(shown):,} more rows are in the report.", "dim"))
    if fixed := {name: value for name, value in trials[0].params.items() if name not in varying}:
        blocks.append(Text(f"with {phrases.point(fixed)}", "dim"))
    return blocks
