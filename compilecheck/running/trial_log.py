"""The trial log: JSON Lines beside the report, written as trials finish.

The first line is the report before any trial. Each later line is one `Entry`.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from compilecheck.errors import NoVerdict
from compilecheck.report.model import Environment, Failure, Record, Report, Trial, parse_saved, read_saved

SUFFIX = ".trials.jsonl"


class Entry(Record):
    key: str | None = None
    """Covers the source, the parameters and the environment. None if the verdict must not be reused."""
    trial: Trial
    failure: Failure | None = None
    environment: Environment


class TrialLog:
    def __init__(self, path: Path, report: Report, append: bool) -> None:
        self._path, self._header, self._append = path, report, append
        self._fd: int | None = None

    def add(self, entry: Entry) -> None:
        try:
            if self._fd is None:
                self._open()
            self._write(entry.model_dump_json(exclude_none=True))
        except OSError as error:
            raise NoVerdict(f"Cannot write {self._path}: {error.strerror}. Make room, then add --resume.") from None

    def _open(self) -> None:
        if not self._append:
            self._path.unlink(missing_ok=True)  # not truncated: another run may still be writing it
        self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        empty = self._header.model_copy(update={"trials": [], "failures": [], "environments": []})
        # After a kill, the last line may be cut short: never continue it.
        self._write("" if os.fstat(self._fd).st_size else empty.model_dump_json())

    def _write(self, line: str) -> None:
        assert self._fd is not None
        data = f"{line}\n".encode()
        while data:
            data = data[os.write(self._fd, data) :]

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)


def _entries(lines: Iterable[bytes]) -> Iterator[Entry]:
    for line in lines:
        with contextlib.suppress(ValidationError):  # the header, or a line cut short
            yield Entry.model_validate_json(line)


def reusable(paths: Iterable[Path]) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for path in filter(Path.is_file, paths):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            found |= {entry.key: entry for entry in _entries(file) if entry.key}
    return found


def add_to(report: Report, entry: Entry) -> None:
    report.trials.append(entry.trial)
    if all(known.id != entry.environment.id for known in report.environments):
        report.environments.append(entry.environment)
    if entry.failure:
        if not report.failure(entry.failure.id):
            report.failures.append(entry.failure.model_copy(update={"count": 0}))
        failure = report.failure(entry.failure.id)
        assert failure
        failure.count += 1


def as_report(path: Path) -> Report:
    """What a run that was killed had found."""
    header, *lines = read_saved(path).splitlines() or [b""]
    report: Report = parse_saved(Report, header, str(path))
    for entry in {entry.key or number: entry for number, entry in enumerate(_entries(lines))}.values():
        add_to(report, entry)
    return report
