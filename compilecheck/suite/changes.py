"""What a run changes against a baseline, and whether that fails the job."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compilecheck.report.model import Change, ChangeKind, Failure, Night, Report, Sighting
from compilecheck.report.result import Conclusion, Result
from compilecheck.suite import baseline
from compilecheck.suite.baseline import PASS, UNJUDGED, Baseline, is_failure, signature_in
from compilecheck.verdicts import limits

LOST_GPU = "The baseline has results from a real GPU, and this run does not. Nothing else can stand in for them."


@dataclass
class Compared:
    changes: list[Change] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    baseline: dict[str, Any] | None = None
    history: list[Night] = field(default_factory=list)
    sampled: list[str] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)


def changes(old: Baseline, new: Baseline) -> list[Change]:
    found = []
    unshown = set(old.wrong_values) & set(new.compile_only)  # a kernel that did not run cannot show a wrong value
    for subject in {**new.results, **old.results}:
        before = old.results.get(subject)
        after = "inconclusive" if subject in unshown else new.results.get(subject)
        was, now = old.identities.get(subject), new.identities.get(subject)
        if judged := _result_change(before, after, same_culprit=was == now if was and now else None):
            found.append(Change(subject=subject, change=judged[0], worse=judged[1], before=before, after=after))
    for subject in {**new.boundaries, **old.boundaries}:
        before, after = old.boundaries.get(subject), new.boundaries.get(subject)
        if judged := _boundary_change(before, after):
            found.append(Change(subject=subject, change=judged[0], worse=judged[1], before=before, after=after))
    return [*found, *_count_changes(old, new)]


def _count_changes(old: Baseline, new: Baseline) -> Iterator[Change]:
    """A count that rises is worse only if it was beyond its limit already. One that crosses it is a new failure."""
    counted: list[tuple[dict[str, int], dict[str, int], str, ChangeKind, ChangeKind]] = [
        (old.graph_breaks, new.graph_breaks, limits.GRAPH_BREAKS, "more graph breaks", "fewer graph breaks"),
        (old.recompiles, new.recompiles, limits.RECOMPILES, "more recompiles", "fewer recompiles"),
    ]
    for was, now, limit, more, fewer in counted:
        for subject, after in now.items():
            if (before := was.get(subject, after)) != after:
                worse = after > before and old.results.get(subject) == new.results.get(subject) == limit
                change = more if after > before else fewer
                yield Change(subject=subject, change=change, worse=worse, before=str(before), after=str(after))


def _result_change(before: str | None, after: str | None, same_culprit: bool | None) -> tuple[ChangeKind, bool] | None:
    """The change, if there is one to list, and whether it is for the worse."""
    if after is None or after in UNJUDGED:
        return None if before is None or before in UNJUDGED else ("no longer run", False)
    is_flaky = after.startswith("flaky")
    if not before or not is_failure(before):
        return None if after == PASS else ("flaky" if is_flaky else "new", True)
    if after == PASS:  # one pass does not show that a flaky failure is gone
        return "flaky" if before.startswith("flaky") else "fixed", False
    same_signature = signature_in(before) == signature_in(after)
    # Where both runs found a culprit, it says more than the signature does.
    is_known = same_signature if same_culprit is None else same_culprit
    if is_flaky:
        return "flaky", not is_known
    if is_known:
        return "known", False
    return "new" if same_signature else "changed signature", True


def _boundary_change(before: str | None, after: str | None) -> tuple[ChangeKind, bool] | None:
    if after is None or after == "inconclusive":
        return None if before in (None, "inconclusive") else ("no longer run", False)
    if before is None or before in ("none", "inconclusive"):
        return None if after == "none" else ("new", True)
    if after == "none":
        return "fixed", False
    if after == before:
        return "known", False
    return "moved boundary", not _is_narrower(after, before)


def _is_narrower(new: str, old: str) -> bool:
    """Whether every size that fails now failed before. Only plain spans can be compared."""
    now, before = _span(new), _span(old)
    return bool(now and before and before[0] <= now[0] and now[1] <= before[1])


def _span(rule: str) -> tuple[float, float] | None:
    match [int(word) if re.fullmatch(r"-?\d+", word) else word for word in rule.split()]:
        case ["every", _, "tried"]:
            return -math.inf, math.inf
        case [_, ">=", int(low)]:
            return low, math.inf
        case [_, "<=", int(high)]:
            return -math.inf, high
        case [_, "==", int(value)]:
            return value, value
        case [int(low), "<=", _, "<=", int(high)]:
            return low, high
    return None


def lost_gpu(old: Baseline, new: Baseline) -> bool:
    """Whether a result of a real GPU is gone for another reason than that it left the suite."""
    was, now = ([baseline.split_subject(each) for each in [*run.results, *run.boundaries]] for run in (old, new))
    lost = {point for point, on_gpu in was if on_gpu} - {point for point, on_gpu in now if on_gpu}
    moved = {point for point, on_gpu in now if not on_gpu} - {point for point, on_gpu in was if not on_gpu}
    return bool(lost) and (bool(lost & moved) or not any(on_gpu for _, on_gpu in now))


def conclusion(old: Baseline, new: Baseline) -> Conclusion:
    """Only what got worse fails. A run that lost verdicts is never green."""
    found = changes(old, new)
    if any(change.worse for change in found):
        return "found"
    results = [*new.results.values(), *new.boundaries.values()]
    lost = "inconclusive" in results or any(change.after in UNJUDGED for change in found) or lost_gpu(old, new)
    return "unknown" if lost or all(result in UNJUDGED for result in results) else "nothing"


def compare(old_path: Path, new_path: Path) -> Result[Compared]:
    saved = baseline.read(old_path), baseline.read(new_path)
    old, new = map(baseline.of_saved, saved)
    answer = Compared(changes(old, new))
    result = Result("the comparison", answer, conclusion(old, new), finished=True)
    if isinstance(saved[1], Report):
        answer.failures, result.finished = saved[1].failures, saved[1].complete
    for path, run in zip((old_path, new_path), saved):
        if isinstance(run, Report) and not run.complete:
            answer.notes.append(f"The run that wrote {path} did not finish, so some of its results are missing.")
    # What a search found is saved without its device, so only a report's environments tell.
    gpus = [any(each.device == "cuda" for each in run.environments) for run in saved if isinstance(run, Report)]
    if lost_gpu(old, new) or gpus == [True, False]:
        answer.notes.append(LOST_GPU)
        result.conclusion = "found" if result.conclusion == "found" else "unknown"
    elif old.results and new.results and not old.results.keys() & new.results.keys():
        answer.notes.append("The two runs have no point in common: their targets, parameters or devices differ.")
    return result
