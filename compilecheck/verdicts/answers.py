"""Reads a trial as an answer about the failure that a search follows."""

from compilecheck import stages
from compilecheck.report.model import Failure, Trial
from compilecheck.search.answers import Answer


def answer_of(trial: Trial, chased: Failure) -> Answer:
    if trial.status == "pass":
        return Answer.UNKNOWN if trial.compile_only and _shows_only_when_run(chased) else Answer.PASS
    # Where the bug is an error that went missing, raising like eager is the right behaviour.
    if trial.status == "invalid" and chased.kind == "missing_error":
        return Answer.PASS
    culprits = {trial.identity, chased.identity} - {None, chased.id}  # as far as they were found
    is_another_bug = len(culprits) == 2
    is_same = trial.status == "fail" and trial.signature == chased.id and not is_another_bug
    return Answer.SAME if is_same else Answer.UNKNOWN


def _shows_only_when_run(failure: Failure) -> bool:
    return failure.kind in ("mismatch", "exception", "signal") and failure.stage not in stages.COMPILE_STAGES
