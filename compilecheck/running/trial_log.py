"""The trial log: JSON Lines beside the report, written as trials finish.

The first line is the report before any trial; its `complete` turns true when the run has finished all its work.
Each later line is one `Entry`.
"""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from compilecheck import folders
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.report.build import add_trials
from compilecheck.report.ledger import Entry, Ledger
from compilecheck.report.model import Report, parse_saved, read_saved

SUFFIX = ".trials.jsonl"
_HEADER_BYTES = 1 << 20
_COMPLETE = b'"complete":'
_TWO_RECORDS = re.compile(r"\s*\{.*\}\s*\n\s*\{")


class TrialLog:
    """The file is made with the first entry. Lines are written one at a time, so a kill cuts only the last."""

    def __init__(self, path: Path, header: Callable[[], Report], append: bool) -> None:
        self._path, self._header, self._append = path, header, append
        self._fd: int | None = None
        self._lock = threading.Lock()

    def add(self, entry: Entry) -> None:
        line = entry.as_json(exclude_none=True)
        try:
            with self._lock:
                if self._fd is None:
                    self._open()
                self._write(line)
        except OSError as error:
            raise NoVerdict(f"Cannot write {self._path}: {error.strerror}. Make room, then add --resume.") from None

    def _open(self) -> None:
        earlier = _text_of(self._path) if self._append and self._path.is_file() else ""
        if earlier:  # in UTF-8 like the lines to come, however it was saved since
            folders.write_atomically(self._path, earlier)
        elif self._path.is_file() or not self._append:
            self._path.unlink(missing_ok=True)
        self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        # After a kill, the last line may be cut short: never continue it.
        self._write("" if os.fstat(self._fd).st_size else self._header().as_json())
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


def beside(report: Path) -> Path:
    return report.with_name(report.name.removesuffix(".json") + SUFFIX)


def _entry(line: str) -> Entry | None:
    try:
        return Entry.model_validate_json(line)
    except ValueError:  # the header, or a line cut short
        return None


def _text_of(path: Path) -> str:
    try:
        return read_saved(path)
    except UsageError:  # with no log to go on from, every trial is run
        return ""


def reusable(paths: Iterable[Path]) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for path in filter(Path.is_file, paths):
        found |= {entry.key: entry for entry in map(_entry, _text_of(path).split("\n")) if entry and entry.key}
    return found


def as_report(path: Path, text: str | None = None) -> Report:
    """What a run had found when its log ended. The file may also be a report; `text` is its text, if already read."""
    text = read_saved(path) if text is None else text
    if not _TWO_RECORDS.match(text):
        return parse_saved(Report, text, str(path))
    header, *lines = filter(None, map(str.strip, text.split("\n")))
    report: Report = parse_saved(Report, header, str(path))
    entries = [_entry(line) for line in lines]
    # A resumed run logs a trial again. One without a key cannot be resumed, so each of those counts.
    latest = {entry.key or number: entry for number, entry in enumerate(filter(None, entries))}
    ledger = Ledger()
    for entry in latest.values():
        ledger.add(entry.savable())
    add_trials(report, ledger)
    if _COMPLETE.decode() not in header:  # the first release marked only the report beside the log
        with contextlib.suppress(UsageError):
            saved = Report.load(path.with_name(f"{path.name.removesuffix(SUFFIX)}.json"))
            report.complete = saved.complete and saved.started == report.started
    # A line that a kill cut short was run again if the log goes on after it. Any other is a lost trial.
    lost = [line for line, entry in zip(lines, entries) if not entry and (line.endswith("}") or line is lines[-1])]
    if lost:
        report.complete = False
        report.notes.append(f"{len(lost):,} of the {len(lines):,} trials in {path} are damaged and were left out.")
    return report
