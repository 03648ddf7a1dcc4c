"""A scenario with variations runs other points each night, so a baseline keeps only those that have failed."""

import datetime

from compilecheck.report.model import Trial
from compilecheck.suite import baseline
from compilecheck.suite.baseline import PASS, Baseline


def tonights_seed() -> int:
    return datetime.datetime.now(datetime.timezone.utc).toordinal()


def record(name: str, label: str, trials: list[Trial], old: Baseline, new: Baseline) -> set[str]:
    """Puts tonight's slice into `new`. Returns the subjects that were taken over from `old` without being run."""
    whole = baseline.subject_of(name, "slice", label)
    accepted = {
        subject: result
        for subject, result in old.results.items()
        if subject.startswith(f"{name} ") and subject.endswith(f" [{label}]") and "variation=" in subject
        if result != PASS
    }
    judged = {
        baseline.subject_of(name, each.params, label): each for each in trials if each.failed or each.status == PASS
    }
    seen = {result.split()[-1] for result in accepted.values()}
    for subject, trial in judged.items():
        result = baseline.result_of(trial)
        # A failure that is accepted at one point is no news at another.
        if subject in accepted or (trial.failed and result.split()[-1] not in seen):
            new.results[subject] = result
            seen.add(result.split()[-1])
    new.results[whole] = PASS if judged else "inconclusive"
    carried = accepted.keys() - new.results.keys()
    new.results |= {subject: accepted[subject] for subject in carried}
    new.failures = {key: words for key, words in old.failures.items() if key in seen} | new.failures
    return carried
