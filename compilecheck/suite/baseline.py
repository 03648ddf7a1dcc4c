"""A baseline, and what a run changes against it."""

import json
from pathlib import Path

from compilecheck.exits import FAILED, NO_VERDICT, PASSED
from compilecheck.render import phrases
from compilecheck.report.model import SCHEMA_VERSION, Change, ChangeKind, Record, Report, Trial, parse_saved, read_saved

PASS = "pass"
_UNJUDGED = ("invalid", "inconclusive")


class Baseline(Record):
    schema_version: int = SCHEMA_VERSION
    torch: dict[str, str] = {}
    """For each build that the suite asks for, the version that it was."""
    results: dict[str, str] = {}
    """For each subject: `pass`, `invalid`, a signature, or `flaky` and a signature."""
    boundaries: dict[str, str] = {}
    """For each watched size: the values that fail, as `LOW..HIGH` spans or a rule."""
    failures: dict[str, str] = {}
    """Each signature in words, for the reader of a diff."""

    def text(self) -> str:
        return json.dumps(self.model_dump(), indent=2, sort_keys=True, ensure_ascii=False) + "\n"


def result_of(trial: Trial) -> str:
    return f"flaky {trial.signature}" if trial.status == "flaky" else trial.signature or trial.status


def subject_of(target: str, params: object, place: str) -> str:
    point = phrases.point(dict(sorted(params.items()))) if isinstance(params, dict) else str(params)
    return " ".join(filter(None, [target, point, f"[{place}]"]))


def failing_sizes(report: Report, target: str, param: str) -> str | None:
    """What a search found, in a form that stays the same from night to night. None if it is unsure."""
    search = next((each for each in reversed(report.searches) if (each.target, each.param) == (target, param)), None)
    if (
        search is None
        or search.stopped == "budget"
        or PASS not in search.seen.values()
        and search.stopped != "answered"
    ):
        return None
    if rules := sorted(rule.text for rule in report.rules if (rule.target, rule.param) == (target, param)):
        return "; ".join(rules)
    return "none" if set(search.seen.values()) <= {PASS, "invalid"} else None


def of_report(report: Report) -> Baseline:
    """Any saved run can serve as a baseline."""
    if report.baseline is not None:
        return Baseline.model_validate(report.baseline)
    baseline = Baseline(failures={failure.id: phrases.headline(failure) for failure in report.failures})
    places = {place.id: place for place in report.environments}
    several = len({place.torch for place in report.environments}) > 1
    for trial in report.trials:
        if trial.variation is None and not trial.fresh:
            place = places.get(trial.environment)
            label = "" if place is None else phrases.environment(place) if several else place.place
            baseline.results[subject_of(trial.target, trial.params, label)] = result_of(trial)
    if report.searches:  # two searches probe different sizes, so only what they found is compared
        baseline.results.clear()
    for search in report.searches:
        found = failing_sizes(report, search.target, search.param)
        baseline.boundaries[f"{search.target} {search.param}"] = found or "inconclusive"
    if not report.trials:
        baseline.results = {f"signature {failure.id}": failure.id for failure in report.failures}
    return baseline


def load(path: Path) -> Baseline:
    """A baseline file, or a report."""
    data = read_saved(path)
    saved: Baseline = parse_saved(Baseline if b'"trials"' not in data else Report, data, str(path))
    return of_report(saved) if isinstance(saved, Report) else saved


def changes(old: Baseline, new: Baseline) -> list[Change]:
    found = []
    for subject in {**new.results, **old.results}:
        before, after = old.results.get(subject), new.results.get(subject)
        if judged := _result_change(before, after):
            found.append(Change(subject=subject, change=judged[0], worse=judged[1], before=before, after=after))
    for subject in {**new.boundaries, **old.boundaries}:
        before, after = old.boundaries.get(subject), new.boundaries.get(subject)
        if judged := _boundary_change(before, after):
            found.append(Change(subject=subject, change=judged[0], worse=judged[1], before=before, after=after))
    return found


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


def exit_code(found: list[Change], new: Baseline) -> int:
    """Only what got worse fails. A run that lost verdicts is never green."""
    if any(change.worse for change in found):
        return FAILED
    results = [*new.results.values(), *new.boundaries.values()]
    lost = "inconclusive" in results or any(change.after == "invalid" for change in found)
    return NO_VERDICT if lost or all(result in _UNJUDGED for result in results) else PASSED


def compare(report: Report, old_path: Path, new_path: Path) -> None:
    old, new = load(old_path), load(new_path)
    if b'"trials"' in read_saved(new_path):
        report.failures = Report.load(new_path).failures
    report.changes = changes(old, new)
    report.exit_code = exit_code(report.changes, new)
    if old.results and new.results and not old.results.keys() & new.results.keys():
        report.notes.append("The two runs have no point in common: their targets, parameters or devices differ.")
