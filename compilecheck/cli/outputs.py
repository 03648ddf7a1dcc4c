"""Guards the files that a command writes: none replaces what is no report, and no two runs share one."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from compilecheck.errors import UsageError
from compilecheck.report.model import Report
from compilecheck.running import trial_log


def check_is_report(path: Path) -> None:
    """`--json *.log` makes the first log the destination, and no input."""
    if path.is_file() and path.stat().st_size:
        try:
            Report.load(path)
        except UsageError:
            raise UsageError(
                f"--json would replace {path}, which is not a report. Name a new file after --json, or delete that one."
            ) from None


@contextlib.contextmanager
def reserved(path: Path) -> Iterator[None]:
    """Otherwise one run's report could end up beside the other's trial log."""
    if path.exists() and not path.is_file():  # /dev/null or a pipe
        yield
        return
    lock = path.resolve().with_name(f".{path.resolve().name}.lock")
    with open(lock, "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            taken = not os.path.samestat(os.fstat(file.fileno()), lock.stat())  # its holder has just removed it
        except (BlockingIOError, FileNotFoundError):
            taken = True
        except OSError:  # some cluster file systems have no locks
            taken = False
        if taken:
            raise UsageError(f"Another run is writing {path}. Wait for it to end, or choose another path.")
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


@contextlib.contextmanager
def without_stale_log(report: Path, resume: bool) -> Iterator[None]:
    """A run that writes a report and no trials must not leave it beside the log of an earlier run."""

    def versions() -> list[int | None]:
        return [each.stat().st_mtime_ns if each.is_file() else None for each in (report, trial_log.beside(report))]

    before = versions()
    try:
        yield
    finally:
        after = versions()
        if after[0] != before[0] and after[1] == before[1] is not None and not resume:
            trial_log.beside(report).unlink(missing_ok=True)
