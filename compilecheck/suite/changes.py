"""What a run changes against a baseline, and whether that fails the job."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compilecheck.report.model import Change, ChangeKind, Failure, Night, Report, Sighting
from compilecheck.report.result import Conclusion, Result
from compilecheck.suite import baseline
from compilecheck.suite.baseline import PASS, Baseline
from compilecheck.verdicts import limits

_UNJUDGED = ("invalid", "inconclusive")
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
    unshown = set(old.wrong_values) & set(new.compile_only)
    for subject in {**new.results, **old.results}:
        before, after = old.results.get(subject), "inconclusive" if subject in unshown else new.results.get(subject)
        was, now = old.identities.get(subject), new.identities.get(subject)
        # Where both runs found a culprit, it says more than the signature does.
        if before and after and was and now and (was == now) != (before.split()[-1] == after.split()[-1]):
            flaky, is_another = after.startswith("flaky"), was != now
            change: ChangeKind = "flaky" if flaky else "new" if is_another else "known"
            found.append(Change(subject=subject, change=change, worse=is_another, before=before, after=after))
        elif judged := _result_change(before, after):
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


def _result_change(before: str | None, after: str | None) -> tuple[ChangeKind, bool] | None:
    had_verdict = before is not None and before not in _UNJUDGED
    if after is None or after in _UNJUDGED:
        return ("no longer run", False) if had_verdict else None
    failed_before = had_verdict and before != PASS
    if after == PASS:
        # One pass does not show that a flaky failure is gone.
        return None if not failed_before else ("flaky" if str(before).startswith("flaky") else "fixed", False)
    same = failed_before and str(before).split()[-1] == after.split()[-1]
    if after.startswith("flaky"):
        return "flaky", not same
    return ("known", False) if same else ("changed signature" if failed_before else "new", True)


def _boundary_change(before: str | None, after: str | None) -> tuple[ChangeKind, bool] | None:
    known_before = before not in (None, "inconclusive")
    if after in (None, "inconclusive"):
        return ("no longer run", False) if known_before else None
    if before == after or (after == "none" and not known_before):
        return None if after == "none" else ("known", False)
    if after == "none":
        return "fixed", False
    if before == "none" or not known_before:
        return "new", True
    return "moved boundary", not _is_narrower(str(after), str(before))


def _is_narrower(new: str, old: str) -> bool:
    """Whether every size that fails now failed before. Only plain spans can be compared."""
    spans = [_span(text) for text in (new, old)]
    return None not in spans and spans[1][0] <= spans[0][0] and spans[0][1] <= spans[1][1]  # type: ignore[index]


def _span(rule: str) -> tuple[float, float] | None:
    match rule.split():
        case ["every", _, "tried"]:
            return -float("inf"), float("inf")
        case [_, ">=", low]:
            return int(low), float("inf")
        case [_, "<=", high]:
            return -float("inf"), int(high)
        case [_, "==", value]:
            return int(value), int(value)
        case [low, "<=", _, "<=", high]:
            return int(low), int(high)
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
    lost = "inconclusive" in results or any(change.after in _UNJUDGED for change in found) or lost_gpu(old, new)
    return "unknown" if lost or all(result in _UNJUDGED for result in results) else "nothing"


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
