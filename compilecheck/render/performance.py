"""Lays out a trial's graph breaks, recompiles and run times."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import PureWindowsPath

from compilecheck.render import phrases
from compilecheck.render.document import Block, Table, Text, facts, printable
from compilecheck.report import units
from compilecheck.report.model import Report, Trial
from compilecheck.report.performance import CacheMiss, GraphBreak, Placed, Recompile, SecondStart, Timing

_BRIEF_ITEMS, _BRIEF_HINTS, _BRIEF_CHARS, _BRIEF_ROWS = 5, 3, 240, 40
_OFTEN = 3  # a flag or a mode has only two or three values


def performance(report: Report, brief: bool) -> Iterator[Block]:
    own = report.own_trials
    timed = [trial for trial in own if trial.timings and not trial.fresh]
    if len(timed) > 1 and report.action == "sweep":
        yield from _ratios(timed[: _BRIEF_ROWS if brief else None])
    if (trial := _trial_to_explain(report, own)) and (trial.failed or not report.builds):
        subject = [trial.target if report.action == "nightly" else "", phrases.point(trial.params)]
        if len(report.environments) > 1:
            subject += [f"on torch {each.torch}" for each in report.environments if each.id == trial.environment]
        yield from details(trial, brief, " ".join(filter(None, subject)) if len(own) > 1 else "")


def counts(trial: Trial) -> str | None:
    """None where a failure cut the program short, since the counts are then not the program's."""
    if not (trial.coverage and trial.coverage.calls) or (trial.failed and trial.kind != "limit"):
        return None
    breaks, recompiles = trial.coverage.graph_breaks, trial.coverage.recompiles
    took = f" took {trial.compile_seconds:.1f} s, and" if trial.compile_seconds else ""
    return f"Compiling{took} had {phrases.count(breaks, 'graph break')} and {phrases.count(recompiles, 'recompile')}."


def _trial_to_explain(report: Report, own: list[Trial]) -> Trial | None:
    """One that is beyond a limit, at a boundary if there is one. Beside any other failure, these details are noise."""
    edges = [(edge.param, edge.failing) for edge in report.boundaries]
    beyond = [trial for trial in own if trial.kind == "limit"]
    at_edges = [trial for trial in beyond if any(trial.params.get(name) == size for name, size in edges)]
    is_quiet = report.action in ("check", "sweep") and not (report.sampled or any(trial.failed for trial in own))
    unfailed = own if is_quiet else []
    notable = [trial for trial in unfailed if trial.graph_breaks or trial.recompiles or len(own) == 1]
    return next(iter([*at_edges, *beyond, *notable]), None)


def details(trial: Trial, brief: bool, at: str = "") -> Iterator[Block]:
    def section(title: str, items: Sequence[Sequence[Block]]) -> Iterator[Block]:
        if items:
            yield Text(f"{title} ({at})" if at else title, "heading")
        for blocks in items[: _BRIEF_ITEMS if brief else None]:
            yield from blocks
        if brief and len(items) > _BRIEF_ITEMS:
            yield Text(f"{len(items) - _BRIEF_ITEMS:,} more are in the report.", "dim")

    yield from section("Graph breaks", [_graph_break(each, brief) for each in trial.graph_breaks])
    yield from section("Recompiles", [_recompile(each) for each in trial.recompiles])
    slowest = sorted(trial.timings, key=lambda each: -each.ratio)
    yield from section("Run time", [_timing(each) for each in slowest])
    if (second := trial.second_start) and (second.misses or not brief):
        yield from section("Second start", [[_second_start(second, brief)]])
    if trial.kind == "limit" and trial.time_spent:
        shares = [(phrases.stage(stage), f"{share:.0%}") for stage, share in trial.time_spent.items()]
        yield from section("Compile time", [[facts(*shares)]])


def as_plain_text(trial: Trial) -> str:
    lines = []
    for block in details(trial, brief=True):
        if isinstance(block, Table):
            lines += [textwrap.indent(f"{label.text}: {value.text}", "  ") for label, value in block.rows]
        elif isinstance(block, Text):
            lines.append(block.text)
    return printable("\n".join(lines))


def _lines(placed: Placed) -> list[tuple[str, str | None]]:
    line = placed.library_line
    inside = f"{placed.library_function} ({PureWindowsPath(line.file).name}:{line.line})" if line else None
    return [("your line", phrases.line(placed.user_line)), ("inside", inside)]


def _graph_break(found: GraphBreak, brief: bool) -> list[Block]:
    def fitted(text: str) -> str:
        text = " ".join((text.partition("\n\n")[0] if brief else text).split())
        return f"{text[:_BRIEF_CHARS].rpartition(' ')[0]} ..." if brief and len(text) > _BRIEF_CHARS else text

    effect = f"Dynamo cannot resume here, so all of {' and '.join(found.skipped)} runs in eager mode."
    return [
        Text(f"In {found.function}: {found.reason}", "answer"),
        facts(
            *_lines(found),
            ("why", fitted(found.explanation)),
            ("effect", effect if found.skipped else None),
            *(("hint", fitted(hint)) for hint in found.hints[: _BRIEF_HINTS if brief else None]),
        ),
    ]


def _recompile(found: Recompile) -> list[Block]:
    happened = []
    if found.count:
        happened.append(f"recompiled {'once' if found.count == 1 else phrases.count(found.count, 'time')}")
    if found.hit_limit:
        happened.append("hit the recompile limit")
    values = found.values if len(found.values) <= 4 else [*found.values[:3], "..."]
    fallback = "Past the limit, such calls run in eager mode." if found.hit_limit else ""
    return [
        Text(f"In {found.function}: {', then '.join(happened)}", "" if found.outlook == "dynamic" else "answer"),
        facts(
            *_lines(found),
            ("guard", found.guard),
            ("changed", f"{found.subject}: {', '.join(values)}" if len(values) > 1 else None),
            ("effect", f"{_outlook(found)} {fallback}".strip()),
        ),
    ]


def _outlook(found: Recompile) -> str:
    if found.outlook is None:
        return ""
    if found.outlook == "dynamic":
        return "This is ordinary: the new code takes other values as well."
    if found.count >= _OFTEN or found.hit_limit:
        return "This will not stop while new values come: the new code also fits only one."
    return "The new code also fits only one value, so another would compile it again."


def cache_miss(miss: CacheMiss) -> str:
    return f"{miss.function} (graph {miss.graph}, {miss.cache}): {miss.reason}"


def _second_start(second: SecondStart, brief: bool) -> Table:
    return facts(
        ("compiling took", None if second.compile_seconds is None else f"{second.compile_seconds:.1f} s"),
        ("not compared", second.unchecked),
        *(("cache miss", cache_miss(each)) for each in second.misses[: _BRIEF_ITEMS if brief else None]),
    )


def _timing(timing: Timing) -> list[Block]:
    # Where compiled is the faster, nobody has to look for the kernel to blame.
    kernels = [f"{share:4.0%} {phrases.shortened(name)}" for name, share in timing.kernels.items() if timing.ratio > 1]
    inputs = re.sub(r"^(.{100}.*?\]), .*", r"\1, ...", timing.inputs)
    return [
        Text(f"{timing.function} takes {timing.ratio:.2f} times as long as in eager mode", "answer"),
        facts(
            ("interval", f"{timing.low:.2f} to {timing.high:.2f}, from {timing.rounds} rounds"),
            ("inputs", inputs),
            (
                "with backward" if timing.backward else "one call",
                f"{units.duration(timing.compiled_seconds)} compiled, {units.duration(timing.eager_seconds)} eager",
            ),
            ("peak memory", _memory(timing)),
            ("kernels", "\n".join(kernels)),
        ),
    ]


def _ratios(trials: list[Trial]) -> Iterator[Block]:
    yield Text("Compiled time over eager time", "heading")
    rows = []
    for trial in trials:
        worst = max(trial.timings, key=lambda each: each.ratio)
        cells = [phrases.point(trial.params), f"{worst.ratio:.2f}", f"{worst.low:.2f} to {worst.high:.2f}"]
        rows.append([Text(cell) for cell in [*cells, _memory(worst) or ""]])
    yield Table(["point", "ratio", "interval", "peak memory"], rows)


def _memory(timing: Timing) -> str | None:
    if timing.compiled_peak_bytes is None or timing.eager_peak_bytes is None:
        return None
    return f"{units.size(timing.compiled_peak_bytes)} compiled, {units.size(timing.eager_peak_bytes)} eager"
