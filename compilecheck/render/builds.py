"""Lays out several torch builds side by side: what differs in a few lines, and then one table."""

import re
from collections.abc import Iterable, Iterator

from compilecheck.exits import PASSED
from compilecheck.render import phrases
from compilecheck.render.document import Block, Labelled, Table, Text, facts
from compilecheck.render.performance import cache_miss
from compilecheck.report import units
from compilecheck.report.builds import BuildResult, CallCost, Kind, Shift
from compilecheck.report.model import Report
from compilecheck.report.performance import SecondStart

_BRIEF_KINDS, _BRIEF_ITEMS = 3, 5
STYLES = {"more": "failure0", "less": "pass", "same": "", "cannot tell": "warning", None: ""}
_TIME = {"more": "slower", "less": "faster", "same": "no change", "cannot tell": "cannot tell"}
_RESULTS = {
    "same": Text("the same"),
    "rounding": Text("within rounding"),
    "cannot tell": Text("cannot tell", "warning"),
    "differ": Text("differ", "failure0"),
    None: Text(""),
}


def kinds(builds: list[BuildResult]) -> list[Kind]:
    """Those that got worse first, and then the slowest."""
    calls = [call for build in builds for call in build.calls]
    calls.sort(key=lambda call: ("more" not in (call.time, call.memory), -call.seconds.median if call.seconds else 0))
    return list(dict.fromkeys(call.kind for call in calls))


def cost_of(build: BuildResult, kind: Kind) -> CallCost | None:
    return next((call for call in build.calls if call.kind == kind), None)


def name_of(kind: Kind, all_kinds: list[Kind]) -> str:
    function, inputs, backward = kind
    needs_inputs = sum((each[0], each[2]) == (function, backward) for each in all_kinds) > 1
    shown = re.sub(r"^(.{30}.*?\]), .*", r"\1, ...", inputs)
    return function + (f"({shown})" if needs_inputs else "") + (" with backward" if backward else "")


def answer(report: Report) -> Labelled:
    """The first lines in a terminal, or those that follow the failures."""
    if report.action == "bisect" or report.failures:
        return Labelled("Builds", changes(report))
    passed = [build.torch for build in report.builds if build.verdict == "pass"]
    status = "pass" if report.exit_code == PASSED else "inconclusive"
    said = "it compiles" if any(trial.compile_only for trial in report.trials) else "compiled agrees with eager"
    lines = [f"{said} on torch {_listed(passed, 'and')}"] if passed else []
    return Labelled(status, lines + changes(report), status)


def changes(report: Report) -> list[str]:
    """One line for each build after the first."""
    first, *others = report.builds
    return [f"{build.torch} against {first.torch}: {_changes(first, build)}" for build in others]


def _changes(first: BuildResult, build: BuildResult) -> str:
    if not any(call.time or call.memory for call in build.calls):
        return "results, time and memory were not compared"
    ratios = [
        (each.ratio.median, each.function) for each in build.calls if each.ratio and each.time in ("more", "less")
    ]
    found = ["the results differ"] if build.results == "differ" else []
    if ratios:
        ratio, function = max(ratios) if max(ratios)[0] > 1 else min(ratios)
        found.append(f"{function} takes {ratio:.2f} times as long")
    memory = {call.memory: call.function for call in build.calls}
    if memory.keys() & {"more", "less"}:
        direction: Shift = "more" if "more" in memory else "less"
        found.append(f"{memory[direction]} needs {direction} memory")
    if build.came:
        found.append("it has new graph breaks or recompiles")
    unsure = {
        "results": build.results in ("cannot tell", None),
        "time": not ratios and any(call.time in ("cannot tell", None) for call in build.calls),
        "memory": None in memory,
    }
    if not found and (level := [name for name in unsure if not unsure[name]]):
        found.append(f"no change in {_listed(level)}")
    if open_ones := [name for name in unsure if unsure[name]]:
        found.append(f"cannot tell for {_listed(open_ones)}")
    return "; ".join(found)


def _listed(names: list[str], word: str = "or") -> str:
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def side_by_side(report: Report, brief: bool) -> Iterator[Block]:
    builds, legend = report.builds, phrases.Legend(report)
    table = Table(["torch", *(build.torch for build in builds)])

    def row(title: str, found: Iterable[Text | str | None]) -> None:
        cells = [each if isinstance(each, Text) else Text(each or "") for each in found]
        if any(each.text for each in cells):
            table.rows.append([Text(title, "dim"), *cells])

    row("verdict", (legend.label(build.verdict) for build in builds))
    row("results", (_RESULTS[build.results] for build in builds))
    all_kinds = kinds(builds)
    for kind in all_kinds[: _BRIEF_KINDS if brief else None]:
        costs = [cost_of(build, kind) for build in builds]
        name, first_row = name_of(kind, all_kinds), len(table.rows)
        row(name, (_time(cost) if cost else None for cost in costs))
        for what, cell in (("time ratio", _ratio), ("peak memory", _peak)):
            is_named = len(table.rows) > first_row
            row(f"its {what}" if is_named else f"{what} of {name}", (cell(cost) if cost else None for cost in costs))
    row("time over eager", (f"{build.over_eager:.2f}" if build.over_eager else None for build in builds))
    row("memory grows", map(_growth, builds))
    row("first compile", (f"{each.compile_seconds:.1f} s" if each.compile_seconds else None for each in builds))
    row("second start", map(_second_start, builds))
    row("graph breaks", (None if build.graph_breaks is None else str(build.graph_breaks) for build in builds))
    row("recompiles", (None if build.recompiles is None else str(build.recompiles) for build in builds))
    yield Text("Side by side", "heading")
    yield table
    if brief and len(all_kinds) > _BRIEF_KINDS:
        yield Text(f"The report has {phrases.count(len(all_kinds) - _BRIEF_KINDS, 'more kind')} of call.", "dim")
    for build in builds:
        if (details := _details(build, brief)).rows:
            yield Text(f"On torch {build.torch}", "heading")
            yield details


def _time(cost: CallCost) -> str | None:
    if not (seconds := cost.seconds):
        return None
    return f"{units.duration(seconds.median)}\n({units.span(seconds.low, seconds.high, seconds.median)})"


def _ratio(cost: CallCost) -> Text | None:
    if not (cost.ratio and cost.time):
        return None
    ratio = cost.ratio
    return Text(f"{ratio.median:.2f}, {_TIME[cost.time]}\n({ratio.low:.2f} to {ratio.high:.2f})", STYLES[cost.time])


def _peak(cost: CallCost) -> Text | None:
    if cost.peak_bytes is None:
        return None
    return Text(
        units.size(cost.peak_bytes) + (f", {cost.memory}" if cost.memory in ("more", "less") else ""),
        STYLES[cost.memory],
    )


def _growth(build: BuildResult) -> Text | None:
    if not (growth := build.memory_growth):
        return Text("too few steps", "dim") if build.verdict == "pass" else None
    if not growth.bytes_per_step:
        return Text(f"no, in {growth.steps:,} steps")
    rate = f"{units.size(growth.bytes_per_step)} a step"
    if growth.in_eager is None:
        return Text(f"{rate}, maybe in eager too", "warning")
    return Text(f"{rate}, in eager too") if growth.in_eager else Text(rate, "failure0")


def _second_start(build: BuildResult) -> Text | None:
    if not (second := build.second_start) or second.compile_seconds is None:
        return None
    missed = f", {phrases.count(len(second.misses), 'graph')} missed" if second.misses else ""
    return Text(f"{second.compile_seconds:.1f} s{missed}", "warning" if missed else "")


def _details(build: BuildResult, brief: bool) -> Table:
    second = build.second_start or SecondStart()
    lists = {
        "results": [build.results_detail] if build.results_detail else [],
        "new": build.came,
        "gone": build.went,
        "second start": [f"not compared: {second.unchecked}"] if second.unchecked else [],
        "cache miss": [cache_miss(each) for each in second.misses],
    }
    pairs = []
    for title, items in lists.items():
        shown = items[: _BRIEF_ITEMS if brief else None]
        more = [f"{len(items) - len(shown):,} more are in the report"] if len(shown) < len(items) else []
        pairs += [(title, item) for item in (*shown, *more)]
    return facts(*pairs)
