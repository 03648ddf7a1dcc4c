"""Holds the verdict on a posted program against what its report says."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from compilecheck.report.model import Failure, IssueOutcome, Trial
from compilecheck.search.answers import Answer
from compilecheck.verdicts.answers import answer_of
from compilecheck.verdicts.signature import has_words, normalise

_BY_WEIGHT: tuple[IssueOutcome, ...] = ("reproduces", "fails differently", "cannot tell", "does not reproduce")
_WRONG_VALUES = re.compile(
    r"(?i)\b(wrong|incorrect|different|inconsistent|mismatch\w*) (\w+ )?(result|value|output|answer|gradient)s?\b"
)
_RAISES = re.compile(r"(?i)\b(crash|rais|throw|segfault|abort|hang|fails to compile|errors? out)")
_HANGS = re.compile(
    r"(?i)\b(hang|hung|forever|never (end|finish)|stuck|stall|deadlock|time ?out|compil\w* time|too long|slow)"
)
_OPENING_CHARS = 400


@dataclass(frozen=True)
class Unmeasured:
    """A complaint that is no failure to a plain check."""

    subject: str
    words: str  # a pattern
    option: str | None  # the limit that makes it one
    value: str = ""


_COMPLAINTS = (
    Unmeasured("graph breaks", r"graph[- ]?break", "--max-graph-breaks", "0"),
    Unmeasured("recompiles", r"recompil", "--max-recompiles", "0"),
    Unmeasured("compile time", r"compil\w* times?\b|slow (to )?compil|long to compile", "--max-compile-seconds", "60"),
    Unmeasured("speed", r"\bslow|\bperf\w* (regression|drop|degrad)|latency|throughput", "--max-slowdown", "1"),
    Unmeasured("the use of memory", r"memory (leak|usage|use|regression)|more memory|\bOOM\b|out of memory", None),
)


def outcome_of(trial: Trial, found: Failure | None, posted: Sequence[Failure], text: str) -> IssueOutcome:
    """`posted` are the errors that could be read in the report's `text`."""
    errors = [each for each in posted if each.stage != "outside_compiler"]
    if trial.status == "pass":
        # A kernel that was not run shows no wrong value, and a simulated one none of the driver's errors.
        unseen = trial.compile_only and (not errors or any(answer_of(trial, each) is Answer.UNKNOWN for each in errors))
        needs_card = trial.simulated and any(each.message.startswith("CUDA error") for each in posted)
        return "cannot tell" if unseen or needs_card else "does not reproduce"
    if not (trial.failed and found):
        return "cannot tell"
    if any(_is_same(found, each) for each in posted):
        return "reproduces"
    if errors or (found.kind == "timeout" and not _HANGS.search(text)):
        return "fails differently"
    # The program's own assertion is how most reports show a wrong value.
    is_about_values = any(each.exception == "AssertionError" for each in posted)
    if found.kind in ("mismatch", "missing_error"):
        quotes_eager = found.kind == "missing_error" and any(each.exception == found.exception for each in posted)
        fits = is_about_values or quotes_eager or not _only_tells_of_error(posted, text)
        return "reproduces" if fits else "fails differently"
    if _is_quoted(found, text):
        return "reproduces"
    if posted or (_WRONG_VALUES.search(text) and not _RAISES.search(text)) or _names_another_error(found, text):
        return "fails differently"
    return "reproduces"


def unmeasured(trial: Trial, posted: Sequence[Failure], text: str, flags: Sequence[str]) -> Unmeasured | None:
    """What the report opens with, if this pass says nothing about that. `flags` are the options of the run."""
    opening = re.split(r"```|\n(?:import|from) ", text)[0][:_OPENING_CHARS]
    if _WRONG_VALUES.search(opening) or any(each.stage != "outside_compiler" for each in posted):
        return None
    is_gone = {"graph breaks": not trial.graph_breaks, "recompiles": not trial.recompiles}
    for complaint in _COMPLAINTS:
        if re.search(complaint.words, opening, re.IGNORECASE):
            return None if is_gone.get(complaint.subject) or complaint.option in flags else complaint
    return None


def overall(outcomes: Iterable[IssueOutcome]) -> IssueOutcome:
    """One program that shows the bug is enough. To say that it is gone takes them all."""
    return min(outcomes, key=_BY_WEIGHT.index, default="cannot tell")


def _is_same(found: Failure, posted: Failure) -> bool:
    """Between releases the function that raises moves, and people cut their tracebacks short."""
    if found.id == posted.id or (found.known and posted.known and found.known.name == posted.known.name):
        return True
    message = normalise(found.message)
    return found.exception == posted.exception and message == normalise(posted.message) and has_words(message)


def _is_quoted(found: Failure, text: str) -> bool:
    message = normalise(found.message)
    return has_words(message) and any(message in normalise(line) for line in text.split("\n"))


def _only_tells_of_error(posted: Sequence[Failure], text: str) -> bool:
    return bool(posted) and not _WRONG_VALUES.search(text)


def _names_another_error(found: Failure, text: str) -> bool:
    """As "KeyError: 'buf3'" does, in a sentence or a comment."""
    return bool(re.search(r"\b\w+Error: \S", text)) and found.exception not in text
