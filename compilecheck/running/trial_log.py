"""The trial log: JSON Lines beside the report, written as trials finish.

The first line is the report before any trial; its `complete` turns true when the run has finished all its work.
Each later line is one `Entry`.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from compilecheck.errors import NoVerdict, UsageError
from compilecheck.report.build import add_trials
from compilecheck.report.ledger import Entry, Ledger
from compilecheck.report.model import Report, parse_saved, read_saved

SUFFIX = ".trials.jsonl"
_HEADER_BYTES = 1 << 20
_COMPLETE = b'"complete":'


class TrialLog:
    def __init__(self, path: Path, header: Callable[[], Report], append: bool) -> None:
        self._path, self._header, self._append = path, header, append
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
        # After a kill, the last line may be cut short: never continue it.
        self._write("" if os.fstat(self._fd).st_size else self._header().model_dump_json())
        self.mark(complete=False)

    def _write(self, line: str) -> None:
        assert self._fd is not None
        data = f"{line}\n".encode()
        while data:
            data = data[os.write(self._fd, data) :]

    def mark(self, complete: bool) -> None:
        """In place, so that every line after the first stays an entry."""
        if self._fd is None:
            return
        with contextlib.suppress(OSError, ValueError), open(self._path, "r+b") as file:
            file.seek(file.readline(_HEADER_BYTES).index(_COMPLETE) + len(_COMPLETE))
            file.write(b"true " if complete else b"false")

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


def as_report(path: Path) -> Report:
    """What a run had found when its log ended."""
    header, *lines = read_saved(path).splitlines() or [b""]
    report: Report = parse_saved(Report, header, str(path))
    ledger = Ledger()
    for entry in {entry.key or number: entry for number, entry in enumerate(_entries(lines))}.values():
        ledger.add(entry)
    add_trials(report, ledger)
    if _COMPLETE not in header:  # the first release marked only the report beside the log
        with contextlib.suppress(UsageError):
            beside = Report.load(path.with_name(f"{path.name.removesuffix(SUFFIX)}.json"))
            report.complete = beside.complete and beside.started == report.started
    return report
