"""A scenario with variations runs other points each night, so a baseline keeps only those that have failed."""

import datetime

from compilecheck.report.model import Trial
from compilecheck.suite import baseline
from compilecheck.suite.baseline import PASS, Baseline, signature_in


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
    seen = set(map(signature_in, accepted.values()))
    for subject, trial in judged.items():
        signature = signature_in(baseline.result_of(trial))
        # A failure that is accepted at one point is no news at another.
        if subject in accepted or (trial.failed and signature not in seen):
            new.add(subject, trial)
            seen.add(signature)
    new.results[whole] = PASS if judged else "inconclusive"
    carried = accepted.keys() - new.results.keys()
    for subject in carried:
        new.take_over(subject, old)
    new.failures = {key: words for key, words in old.failures.items() if key in seen} | new.failures
    return carried
