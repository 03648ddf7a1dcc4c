"""The plot of a failure's error through the model's layers."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from compilecheck.report.model import Location, Report

_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 700, 20, 150
_LOWEST = -9  # errors below this power of ten, and none at all, lie on the axis
_MOST_PLOTS = 4


class Point(NamedTuple):
    x: float
    y: float
    at_fault: bool
    tip: str


@dataclass
class LayerPlot:
    points: list[Point]
    levels: list[tuple[float, str]]
    passes: list[tuple[float, str]]  # where the forward and the backward pass begin
    culprit: str | None


def plots(report: Report) -> list[LayerPlot]:
    places = [failure.location for failure in report.failures if failure.location]
    return [_plot(place) for place in places if len(place.layers) > 1][:_MOST_PLOTS]


def _plot(place: Location) -> LayerPlot:
    powers = [max(_LOWEST, math.log10(layer.error)) if layer.error > 0 else _LOWEST for layer in place.layers]
    highest = max(0, math.ceil(min(30, max(powers))))

    def y(power: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (min(power, highest) - _LOWEST) / (highest - _LOWEST), 1)

    points, passes = [], []
    for number, (layer, power) in enumerate(zip(place.layers, powers)):
        x = round(_LEFT + (_RIGHT - _LEFT) * number / (len(powers) - 1), 1)
        tip = f"{layer.module}, {layer.direction}: {layer.error:.2g}"
        points.append(Point(x, y(power), layer.module == place.module, tip))
        if number == 0 or layer.direction != place.layers[number - 1].direction:
            passes.append((x, layer.direction))
    step = math.ceil((highest - _LOWEST) / 4)
    return LayerPlot(points, [(y(n), f"1e{n}") for n in range(_LOWEST, highest + 1, step)], passes, place.module)
