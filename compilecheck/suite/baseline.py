"""A baseline: the results that a project has accepted."""

import bisect
import json
from pathlib import Path

from pydantic import field_validator

from compilecheck import privacy
from compilecheck.diagnose.size import Sizes
from compilecheck.render import phrases
from compilecheck.report.model import SCHEMA_VERSION, Params, Report, Trial, parse_saved, read_saved
from compilecheck.report.record import Record, escaped_json
from compilecheck.running import trial_log

PASS = "pass"
UNJUDGED = ("invalid", "inconclusive")


class Baseline(Record):
    schema_version: int = SCHEMA_VERSION
    torch: dict[str, str] = {}
    """For each build that the suite asks for, the version that it was."""
    results: dict[str, str] = {}
    """For each subject: `pass`, `invalid`, a signature, or `flaky` and a signature."""
    boundaries: dict[str, str] = {}
    """For each watched size: the values that fail, as a rule or else as its boundaries."""
    failures: dict[str, str] = {}
    """Each signature in words, for the reader of a diff."""
    identities: dict[str, str] = {}
    """For each subject whose failure has a culprit. A baseline of the first release has none."""
    graph_breaks: dict[str, int] = {}
    """For each subject whose program ran to its end. A baseline of the first release has no counts."""
    recompiles: dict[str, int] = {}
    wrong_values: list[str] = []
    """The subjects that fail with a wrong value."""
    compile_only: list[str] = []
    """The subjects that passed with no kernel run, which does not show that a wrong value is fixed."""

    @field_validator("results")
    @classmethod
    def _as_typed(cls, results: dict[str, str]) -> dict[str, str]:
        """People edit baselines, and a `PASS` would otherwise be taken for a failure's signature."""
        return {subject: " ".join(result.lower().split()).rstrip(".") for subject, result in results.items()}

    def take_over(self, subject: str, old: "Baseline") -> None:
        """For a failure that was not tried again."""
        self.results[subject] = old.results[subject]
        if subject in old.wrong_values:
            bisect.insort(self.wrong_values, subject)
        if subject in old.identities:
            self.identities[subject] = old.identities[subject]

    def add(self, subject: str, trial: Trial) -> None:
        self.results[subject] = result_of(trial)
        if trial.kind == "mismatch" and not trial.compile_only:
            bisect.insort(self.wrong_values, subject)
        if trial.status == "pass" and trial.compile_only:
            bisect.insort(self.compile_only, subject)
        if trial.identity and trial.identity != trial.signature:
            self.identities[subject] = trial.identity
        fell_back = any(each.hit_limit for each in trial.recompiles) or any(each.skipped for each in trial.graph_breaks)
        ended = trial.status == "pass" or trial.kind == "limit" or (trial.status == "inconclusive" and fell_back)
        if ended and trial.coverage:
            self.graph_breaks[subject] = trial.coverage.graph_breaks
            self.recompiles[subject] = trial.coverage.recompiles

    def text(self) -> str:
        # An old baseline is written back as it was.
        later = ("graph_breaks", "recompiles", "identities", "wrong_values", "compile_only")
        unused = {name for name in later if not getattr(self, name)}
        fields = self.savable().model_dump(exclude=unused)
        return escaped_json(json.dumps(fields, indent=2, sort_keys=True, ensure_ascii=False)) + "\n"


def result_of(trial: Trial) -> str:
    return f"flaky {trial.signature}" if trial.status == "flaky" else trial.signature or trial.status


def signature_in(result: str) -> str:
    """Whether it is flaky or not. A result that is no failure is given as it is."""
    return result.removeprefix("flaky ")


def is_failure(result: str) -> bool:
    return result != PASS and result not in UNJUDGED


def subject_of(target: str, params: Params | str, place: str) -> str:
    point = params if isinstance(params, str) else phrases.point(dict(sorted(params.items())))
    # Without secrets, as in the saved baseline. A new token is then no new subject either.
    return privacy.savable(" ".join(filter(None, [target, point, f"[{place}]"])))


def split_subject(subject: str) -> tuple[str, bool]:
    """A subject without its device, and whether that was a real GPU."""
    point, bracket, place = subject.rpartition(" [")
    parts = place.removesuffix("]").split(", ")
    builds = [part for part in parts if part.startswith("torch ")]
    on_gpu = any(part and part != "CPU" and not part.endswith(" profile") for part in parts if part not in builds)
    return (" ".join([point, *builds]), on_gpu) if bracket else (subject, False)


def failing_sizes(report: Report | Sizes, target: str, param: str) -> str | None:
    """What a search found, in a form that stays the same from night to night. None if it is unsure."""
    search = next((each for each in reversed(report.searches) if (each.target, each.param) == (target, param)), None)
    if search is None or search.stopped in ("budget", "interrupted"):
        return None
    if PASS not in search.seen.values() and search.stopped != "answered":
        return None
    if rules := sorted(rule.text for rule in report.rules if (rule.target, rule.param) == (target, param)):
        return "; ".join(rules)
    if edges := [each for each in report.boundaries if (each.target, each.param) == (target, param)]:
        return "; ".join(f"{param}={each.passing} passes, {param}={each.failing} fails" for each in edges)
    return "none" if set(search.seen.values()) <= {PASS, "invalid"} else None


def of_report(report: Report) -> Baseline:
    """Any saved run can serve as a baseline."""
    if report.baseline is not None:
        return Baseline.model_validate(report.baseline)
    baseline = Baseline(failures={failure.id: phrases.headline(failure) for failure in report.failures})
    several = len({place.torch for place in report.environments}) > 1
    labels = {place.id: phrases.environment(place) if several else place.place for place in report.environments}
    if not report.searches:  # two searches probe different sizes, so only what they found is compared
        for trial in report.own_trials:
            if not trial.fresh:
                baseline.add(subject_of(trial.target, trial.params, labels.get(trial.environment, "")), trial)
    for search in report.searches:
        found = failing_sizes(report, search.target, search.param)
        baseline.boundaries[f"{search.target} {search.param}"] = found or "inconclusive"
    if not report.trials:
        baseline.results = {f"signature {failure.id}": failure.id for failure in report.failures}
    return baseline


def read(path: Path) -> Baseline | Report:
    text = read_saved(path)
    return trial_log.as_report(path, text) if '"trials"' in text else parse_saved(Baseline, text, str(path))


def of_saved(saved: Baseline | Report) -> Baseline:
    return of_report(saved) if isinstance(saved, Report) else saved


def load(path: Path) -> Baseline:
    """A baseline file, or a report."""
    return of_saved(read(path))
