"""`classify`: the distinct failures in logs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from compilecheck.errors import UsageError
from compilecheck.logs import parse
from compilecheck.logs.files import Logs
from compilecheck.report.model import Failure
from compilecheck.report.result import Conclusion, Result
from compilecheck.verdicts import signature
from compilecheck.verdicts.catalogue import Catalogue
from compilecheck.verdicts.failure import failure_of
from compilecheck.verdicts.machine_faults import machine_fault
from compilecheck.verdicts.signature import Signature

MOST_FAILURES = 10_000
_MOST_NOTES = 20
_LOGS_NAMED = 5
_MOST_STREAMS = 1024


@dataclass
class Errors:
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def classify(names: Sequence[str]) -> Result[Errors]:
    logs, catalogue = Logs(names), Catalogue()
    failures: dict[str, Failure] = {}
    for name, errors in logs:
        for found, error in _without_echoes(errors):
            if _rests_on_cropped_source(found, error):
                logs.note_unread(name, error.began_at, "rich cut off the line of source that it is known by")
                continue
            if found.id not in failures and len(failures) >= MOST_FAILURES:
                raise UsageError(f"More than {MOST_FAILURES:,} distinct errors. Classify fewer logs at a time.")
            failure = failures.get(found.id)
            if failure is None or (failure.user_line is None and found.user_frame):
                fuller = _failure(found, error, catalogue)
                fuller.count, fuller.logs = (failure.count, failure.logs) if failure else (0, [])
                failure = failures[found.id] = fuller
            failure.count += 1
            failure.logs = list(dict.fromkeys([*failure.logs, name]))[:_LOGS_NAMED]
    ordered = sorted(failures.values(), key=lambda each: (each.stage == "outside_compiler", -each.count))
    notes = [*logs.unread.values(), *logs.damaged]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES:,} more logs could not be read in full."]
    any_found = any(each.stage != "outside_compiler" for each in ordered)
    conclusion: Conclusion = "found" if any_found else "nothing"
    if logs.unread:
        conclusion = "unknown"
    return Result("the reading of the logs", Errors(ordered, notes), conclusion, finished=not notes)


def in_text(text: str) -> list[Failure]:
    """The distinct errors that a bug report quotes, the compiler's first."""
    catalogue = Catalogue()
    errors = {
        found.id: (found, error) for found, error in _without_echoes(("", each) for each in parse.errors_in(text))
    }
    failures = [_failure(found, error, catalogue) for found, error in errors.values()]
    return sorted(failures, key=lambda each: each.stage == "outside_compiler")


def _failure(found: Signature, error: parse.Error, catalogue: Catalogue) -> Failure:
    failure = failure_of(found, error.as_text(), catalogue)
    if not found.in_compiler or machine_fault(error):
        failure.stage, failure.direction = "outside_compiler", None
    return failure


def _rests_on_cropped_source(found: Signature, error: parse.Error) -> bool:
    return found.in_compiler and error.cropped and signature.of_error(error.uncropped()).id != found.id


def _without_echoes(errors: Iterator[tuple[str, parse.Error]]) -> Iterator[tuple[Signature, parse.Error]]:
    """torch logs some errors and then raises them, maybe inside another. That is one failure: the raised one."""
    held: dict[str, tuple[Signature, parse.Error]] = {}  # each stream's latest
    for stream, error in errors:
        new = signature.of_error(error), error
        if (old := held.pop(stream, None)) and old[1].loggers != error.loggers:
            raised, logged = sorted((old, new), key=lambda each: each[1].loggers)
            if raised[0].id == logged[0].id or raised[0].message == logged[0].message != "":
                yield raised
                continue
        if old:
            yield old
        held[stream] = new
        if len(held) > _MOST_STREAMS:
            yield held.pop(next(iter(held)))
    yield from held.values()
