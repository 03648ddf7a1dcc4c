"""One self-contained page, with no script and nothing to fetch."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import jinja2

from compilecheck.render import build_plot, layer_plot, phrases
from compilecheck.render.document import inert, printable
from compilecheck.render.sections import sections
from compilecheck.report.model import Report
from compilecheck.report.performance import Timing
from compilecheck.report.searches import Search

_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 700, 20, 150


class Mark(NamedTuple):
    x: float
    y: float
    style: str
    shape: str  # pass | fail | unknown: colour alone would not do for every reader, or on paper
    tip: str
    interval: tuple[float, float] | None = None  # its two ends, as heights on the page


@dataclass
class Chart:
    """Seconds, or the slowdown, against size, with each probe also marked on the axis."""

    title: str
    top: str  # the label of the highest value
    even: float | None = None  # the height at which compiled is as fast as eager
    marks: list[Mark] = field(default_factory=list)
    key: dict[str, Mark] = field(default_factory=dict)  # one mark for each result, by its name
    ticks: list[tuple[float, int]] = field(default_factory=list)
    edges: list[tuple[float, str]] = field(default_factory=list)


def _chart(report: Report, target: str, name: str, labels: dict[int, str]) -> Chart:
    legend, low, high = phrases.Legend(report, target), min(labels), max(labels)
    seconds: dict[object, float] = {}
    timings: dict[object, Timing] = {}
    for trial in report.trials:
        if trial.target == target and not trial.variation and not trial.fresh:
            seconds.setdefault(trial.params.get(name), trial.seconds)
            if trial.timings:
                timings.setdefault(trial.params.get(name), max(trial.timings, key=lambda each: each.ratio))
    if timings:
        labels = {n: label for n, label in labels.items() if n in timings}
        top = max(1.25, *(each.high for each in timings.values()))
        chart = Chart(f"{target}: compiled time over eager time against {name} (log scale)", f"{top:.1f}")
    else:
        top = max([0.1, *(seconds.get(n, 0) for n in labels)])
        chart = Chart(f"{target}: seconds per trial against {name} (log scale)", f"{top:.1f} s")

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * value / top, 1)

    def x(n: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * math.log1p(max(0, n - low)) / (math.log1p(high - low) or 1), 1)

    chart.even = y(1) if timings else None
    for n, label in sorted(labels.items()):
        result = legend.label(label)
        shape = "pass" if label == "pass" else "unknown"
        if result.style.startswith("failure"):
            shape = "fail"
        tip = f"{name}={n}: {result.text}, "
        if timing := timings.get(n):
            tip += f"{timing.ratio:.2f} ({timing.low:.2f} to {timing.high:.2f})"
            mark = Mark(x(n), y(timing.ratio), result.style, shape, tip, (y(timing.low), y(timing.high)))
        else:
            mark = Mark(x(n), y(seconds.get(n, 0)), result.style, shape, f"{tip}{seconds.get(n, 0):.1f} s")
        chart.marks.append(mark)
        chart.key.setdefault(result.text, mark)
        if not chart.ticks or x(n) - chart.ticks[-1][0] > 55:
            chart.ticks.append((x(n), n))
    for edge in report.boundaries:
        if (edge.target, edge.param) == (target, name):
            left, right = sorted((edge.passing, edge.failing))
            chart.edges.append((x((left + right) / 2), f"{left} / {right}"))
    return chart


def _charts(report: Report) -> list[Chart]:
    searches: list[Search] = [search for search in report.searches if search.seen]
    charts = [_chart(report, search.target, search.param, search.seen) for search in searches]
    if report.action != "sweep" or not report.trials:
        return charts
    for name in report.trials[0].params:
        # Of the trials at one size, the first stands for all; the grid shows the rest.
        labels = {
            t.params[name]: t.signature or t.status for t in reversed(report.trials) if type(t.params.get(name)) is int
        }
        if len(labels) > 2:
            charts.append(_chart(report, report.trials[0].target, name, labels))  # type: ignore[arg-type]
    return charts


def _links(report: Report) -> set[str]:
    """The addresses that become links. One in a message or a parameter stays text."""
    urls = [failure.known.url for failure in report.failures if failure.known]
    urls += [phrases.short_url(change.compare_url) for change in report.transitions]
    return {url for url in urls if url and re.fullmatch(r"https?://\S+", url)}


def write(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    blocks = [(type(block).__name__, block) for block in sections(report)]
    template = environment.get_template("report.html.jinja")
    return inert(
        template.render(
            report=report,
            blocks=blocks,
            charts=_charts(report),
            layer_plots=layer_plot.plots(report),
            build_plots=build_plot.plots(report),
            links=_links(report),
        ),
        markup=True,
    )
