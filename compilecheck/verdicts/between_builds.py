"""Judges what differs between the first build and another: time, memory, results, graph breaks and recompiles."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple, get_args

from compilecheck.protocol.timing import median_interval, ratio_interval
from compilecheck.protocol.turns import CallResults, Digest
from compilecheck.report.builds import Agreement, Interval, Shift
from compilecheck.report.model import Trial
from compilecheck.report.performance import Placed

MARGIN = 1.1  # two processes of one build differ by a few percent, through where their memory happens to lie
_LEAST_BYTES = 64 << 10
_SAME_INPUTS, _LEAST_ROUNDING = 1e-12, 1e-9
_PLAINLY_OTHER = 0.05

Rounds = Sequence[float]


class Agreed(NamedTuple):
    agreement: Agreement
    detail: str | None = None


def seconds_of(runs: Sequence[Rounds]) -> Interval:
    lows, highs = zip(*map(median_interval, runs))
    return Interval(median=statistics.median(each for run in runs for each in run), low=min(lows), high=max(highs))


def ratio_of(runs: Sequence[tuple[Rounds, Rounds]]) -> Interval:
    """Each run has the first build's rounds, and the other's. The interval holds that of every run."""
    lows, highs = zip(*(ratio_interval(first, other) for first, other in runs))
    ratios = (theirs / ours for first, other in runs for ours, theirs in zip(first, other))
    return Interval(median=statistics.median(ratios), low=min(lows), high=max(highs))


def of_time(ratio: Interval) -> Shift:
    if ratio.low > MARGIN:
        return "more"
    if ratio.high < 1 / MARGIN:
        return "less"
    return "same" if ratio.low >= 1 / MARGIN and ratio.high <= MARGIN else "cannot tell"


def is_settled(first: Rounds, other: Rounds) -> bool:
    return of_time(ratio_of([(first, other)])) != "cannot tell"


def of_memory(first: int, other: int) -> Shift:
    if abs(other - first) < _LEAST_BYTES or max(first, other) <= MARGIN * min(first, other):
        return "same"
    return "more" if other > first else "less"


def worst(found: Sequence[Agreed]) -> Agreed:
    return max(found, key=lambda each: get_args(Agreement).index(each.agreement))


def of_results(first: CallResults, other: CallResults, both_pass: bool) -> Agreed:
    """`both_pass` says that each build's compiled code agrees with its own eager mode."""
    paths = [path for path in first.compiled if path in other.compiled]
    if not paths:
        return Agreed("cannot tell", "the call gives no plain tensor")
    found = worst([_of_result(path, first, other, both_pass) for path in paths])
    if found.agreement in ("same", "rounding"):
        return found
    if not all(_is_same_input(each, other.inputs.get(path, each)) for path, each in first.inputs.items()):
        return Agreed("cannot tell", "the inputs or the weights differ already; is the program seeded?")
    if first.is_random or other.is_random:
        return Agreed("cannot tell", "the call draws random numbers, and the builds may draw other ones")
    return found


def _of_result(path: str, first: CallResults, other: CallResults, both_pass: bool) -> Agreed:
    ours, theirs = first.compiled[path], other.compiled[path]
    name = path.replace("function.", "").replace("._modules", "").replace("._parameters", "")
    if ours.form != theirs.form:
        return Agreed("differ", f"{name} is {theirs.form}, not {ours.form}")
    size = max(math.hypot(*ours.sums), math.hypot(*theirs.sums))
    gap, rounding = _gap(ours, theirs), max(ours.rounding, theirs.rounding, _LEAST_ROUNDING)
    if gap <= rounding * size:
        return Agreed("rounding" if gap > _SAME_INPUTS * size else "same")
    differs = Agreed("differ", f"{name} by about {100 * gap / size:.2g}%")
    if path not in first.float64 or path not in other.float64:
        is_plain = gap > _PLAINLY_OTHER * size and path.startswith("output")
        return differs if is_plain else Agreed("cannot tell", f"no float64 run could judge the gap in {name}")
    # A result that is zero but for rounding is measured against the others.
    nothing = _SAME_INPUTS * min(1, max(math.hypot(*each.sums) for each in first.float64.values()))
    if _gap(first.float64[path], other.float64[path]) > rounding * size + nothing:
        return differs
    if both_pass:  # both compute the same function, and each has been found close enough to it
        return Agreed("rounding")
    errors = sorted(_gap(each.compiled[path], each.float64[path]) for each in (first, other))
    return differs if errors[1] > 100 * errors[0] + rounding * size else Agreed("rounding")


def _gap(ours: Digest, theirs: Digest) -> float:
    return math.dist(ours.sums, theirs.sums)


def _is_same_input(ours: Digest | str, theirs: Digest | str) -> bool:
    if isinstance(ours, str) or isinstance(theirs, str):
        return ours == theirs
    return ours.form == theirs.form and _gap(ours, theirs) <= _SAME_INPUTS * math.hypot(*ours.sums)


def came_and_went(first: Trial, other: Trial) -> tuple[list[str], list[str]]:
    return _only_in(other, first), _only_in(first, other)


def _only_in(trial: Trial, other: Trial) -> list[str]:
    """By place, because torch's words for a cause change from release to release."""
    known = {_place(each) for each in other.graph_breaks}
    breaks = {_place(each): each.reason for each in trial.graph_breaks if _place(each) not in known}
    found = [f"a graph break in {place}: {reason}" for place, reason in breaks.items()]
    guards = {_place(each): each.guard for each in trial.recompiles}
    for place, count in (_recompiles(trial) - _recompiles(other)).items():
        found.append(f"{'a recompile' if count == 1 else f'{count} recompiles'} of {place}: {guards[place]}")
    return found


def _recompiles(trial: Trial) -> Counter[str]:
    counts: Counter[str] = Counter()
    for each in trial.recompiles:
        counts[_place(each)] += each.count
    return counts


def _place(placed: Placed) -> str:
    line = placed.user_line
    place = f"{placed.function} ({PurePath(line.file).name}:{line.line})" if line else placed.function
    return f"{placed.library_function}, from {place}" if placed.library_function and line else place
