"""The plots of several torch builds: for each figure, one bar for each build."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from compilecheck.render import builds
from compilecheck.report import units
from compilecheck.report.model import Report

_WIDTH = 170  # of the longest bar
_MOST_KINDS = 3


class Figure(NamedTuple):
    build: str
    value: float
    style: str = ""
    interval: tuple[float, float] | None = None


class Bar(NamedTuple):
    build: str
    length: float
    text: str
    style: str
    interval: tuple[float, float] | None  # as lengths
    end: float  # of the bar and its interval


@dataclass
class BuildPlot:
    title: str
    bars: list[Bar]


def plots(report: Report) -> list[BuildPlot]:
    found, kinds = [], builds.kinds(report.builds)
    for kind in kinds[:_MOST_KINDS]:
        costs = [(build.torch, cost) for build in report.builds if (cost := builds.cost_of(build, kind))]
        times = [
            Figure(torch, cost.seconds.median, builds.STYLES[cost.time], (cost.seconds.low, cost.seconds.high))
            for torch, cost in costs
            if cost.seconds
        ]
        peaks = [Figure(torch, cost.peak_bytes, builds.STYLES[cost.memory]) for torch, cost in costs if cost.peak_bytes]
        name = builds.name_of(kind, kinds)
        found.append(_plot(f"{name}: time", times, units.duration))
        found.append(_plot(f"{name}: peak memory", peaks, lambda value: units.size(round(value))))
    cold = [Figure(build.torch, build.compile_seconds) for build in report.builds if build.compile_seconds]
    seconds = [(build.torch, build.second_start.compile_seconds) for build in report.builds if build.second_start]
    warm = [Figure(torch, own) for torch, own in seconds if own]
    longest = max((each.value for each in (*cold, *warm)), default=0)
    found.append(_plot("Compile time with empty caches", cold, units.duration, longest))
    found.append(_plot("Compile time on a second start", warm, units.duration, longest))
    return [plot for plot in found if len(plot.bars) > 1]


def _plot(title: str, figures: Sequence[Figure], in_words: Callable[[float], str], top: float = 0) -> BuildPlot:
    top = max([top, *(each.interval[1] if each.interval else each.value for each in figures)]) or 1

    def length(value: float) -> float:
        return round(_WIDTH * value / top, 1)

    bars = []
    for each in figures:
        interval = each.interval and (length(each.interval[0]), length(each.interval[1]))
        end = interval[1] if interval else length(each.value)
        name = each.build.rpartition("dev")[2]  # a nightly's day is all that fits
        bars.append(Bar(name, length(each.value), in_words(each.value), each.style or "dim", interval, end))
    return BuildPlot(title, bars)
