"""What every command does around its work: progress, the saved report, the printed answer, the exit code."""

import contextlib
import datetime
import hashlib
import json
import os
import re
import secrets
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import typer
from rich.console import Console

from compilecheck import folders
from compilecheck.cli.options import Invocation
from compilecheck.cli.progress import Display
from compilecheck.diagnose.session import Session, new_report
from compilecheck.errors import NoVerdict
from compilecheck.exits import INTERRUPTED, NO_VERDICT
from compilecheck.render import terminal
from compilecheck.render.sections import sections
from compilecheck.report.model import Report
from compilecheck.running import trial_log
from compilecheck.running.oracle import OutOfBudget
from compilecheck.settings import Settings, command_line

REPORTS = Path("reports")


def stem_for(action: str, target: str | None) -> str:
    name = re.sub(r"[^\w.]+", "_", os.path.basename(target or "").replace(".py", ""))[:60]
    return f"{action}-{name}" if name else action


def default_path(stem: str, folder: Path = REPORTS) -> Path:
    """Unique, so that two runs in one folder never meet."""
    return folder / f"{stem}-{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}.json"


def report_for(context: typer.Context, destination: str | Path | None) -> Report:
    if destination not in (None, "-"):
        folders.check_writable(Path(str(destination)))
    invocation: Invocation = context.obj
    return new_report(str(context.info_name), command_line(invocation.words))


def deliver(report: Report, destination: str | Path | None, text: Callable[[Report], str] | None = None) -> None:
    """Print the answer, save the report, and exit with its code."""
    saved = (text or as_json)(report)
    if destination == "-":
        sys.stdout.write(saved)
    else:
        terminal.show(sections(report, brief=True), Console(highlight=False))
        if destination:
            folders.write_atomically(Path(destination), saved)
            print(f"Report: {destination}", file=sys.stderr)
    raise typer.Exit(INTERRUPTED if report.interrupted else report.exit_code or 0)


def as_json(report: Report) -> str:
    return report.model_dump_json(indent=2) + "\n"


@contextlib.contextmanager
def session_for(
    context: typer.Context,
    settings: Settings,
    destination: str | Path | None,
    target: str | None = None,
    finish: Callable[[Report], Callable[[Report], str] | None] = lambda report: None,
    log_apart: bool = False,
) -> Iterator[Session]:
    """`finish` runs even after Ctrl-C, and may return another way to write the report's JSON."""
    stem = stem_for(str(context.info_name), target)
    if destination != "-":
        destination = Path(destination or default_path(stem))
    report = report_for(context, destination)
    beside = isinstance(destination, Path) and not (log_apart or destination.is_relative_to("/dev"))
    path = Path(destination) if beside else default_path(stem, folders.cache() / "runs")
    path.parent.mkdir(parents=True, exist_ok=True)
    log = path.with_name(path.name.removesuffix(".json") + trial_log.SUFFIX)
    earlier = [*sorted(path.parent.glob(f"{stem}-*{trial_log.SUFFIX}")), log]
    # Standard output is for the answer alone, and Ray prints its own news there.
    with contextlib.redirect_stdout(sys.stderr), Display() as progress:
        try:
            with Session(report, settings, progress, log, earlier if settings.resume else ()) as session:
                yield session
        except KeyboardInterrupt:
            report.interrupted, report.exit_code = True, None
        except OutOfBudget:
            report.notes.append("The budget ran out before there was an answer.")
            report.exit_code = NO_VERDICT
        except NoVerdict as error:
            report.notes.append(str(error))
            report.exit_code = NO_VERDICT
    if target and report.trials:
        _remember(target, context.obj.script_args)
    deliver(report, destination, finish(report))


def _latest_file() -> Path:
    return folders.cache() / "latest" / hashlib.sha256(os.getcwdb()).hexdigest()[:16]


def _remember(target: str, args: list[str]) -> None:
    with contextlib.suppress(OSError):
        folders.write_atomically(_latest_file(), json.dumps([target, args]))


def latest_target() -> tuple[str, list[str]] | None:
    """The target of the latest run in this folder, with its arguments."""
    try:
        target, args = json.loads(_latest_file().read_text())
    except (OSError, ValueError):
        return None
    return target, args
