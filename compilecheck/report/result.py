"""What a step of a run returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from compilecheck.report.model import Trial

T = TypeVar("T")
# "found": a failure, or the explanation that was asked for. "nothing": it is known that there is none.
Conclusion = Literal["found", "nothing", "unknown"]


@dataclass
class Result(Generic[T]):
    """It starts unfinished and unknown, so work that is cut off anywhere cannot come out green."""

    planned: str  # the step, in words
    answer: T  # as far as it got; the report takes each field that it has under the same name
    conclusion: Conclusion = "unknown"
    finished: bool = False
    out_of_budget: bool = False


def of_trials(trials: Sequence[Trial]) -> Conclusion:
    statuses = {trial.status for trial in trials}
    if statuses & {"fail", "flaky"}:
        return "found"
    return "nothing" if "pass" in statuses and "inconclusive" not in statuses else "unknown"


def of_questions(conclusions: Iterable[Conclusion]) -> Conclusion:
    """For several questions about one failure: each of them needs its answer."""
    all_of_them = set(conclusions)
    return all_of_them.pop() if len(all_of_them) == 1 else "unknown"
