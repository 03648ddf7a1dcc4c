"""What every command does around its work: progress, the saved report, the printed answer, the exit code."""

import contextlib
import datetime
import hashlib
import json
import os
import re
import secrets
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import typer
from rich.console import Console

from compilecheck import folders, privacy
from compilecheck.cli import outputs
from compilecheck.cli.options import Invocation
from compilecheck.cli.progress import Display
from compilecheck.diagnose.session import Session
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.exits import INTERRUPTED
from compilecheck.render import terminal
from compilecheck.render.document import inert, printable
from compilecheck.render.sections import sections
from compilecheck.report.build import Run
from compilecheck.report.model import Report
from compilecheck.report.result import Result
from compilecheck.running import trial_log
from compilecheck.running.piped_input import PipedInput
from compilecheck.settings import Settings, command_line
from compilecheck.targets.command import COMMAND

REPORTS = Path("reports")


def stem_for(action: str, target: str | None) -> str:
    name = re.sub(r"[^\w.]+", "_", os.path.basename(target or "").replace(".py", ""))[:60]
    name = "command" if target == COMMAND else name
    return f"{action}-{name}" if name else action


def default_path(stem: str, folder: Path = REPORTS) -> Path:
    """Unique, so that two runs in one folder never meet."""
    return folder / f"{stem}-{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}.json"


def start(
    context: typer.Context, destination: str | Path | None, inputs: Sequence[str | Path] = (), resume: bool = False
) -> Run:
    """Checks the report's destination, and keeps other runs from it until the command ends."""
    invocation: Invocation = context.obj
    if destination not in (None, "-"):
        path = Path(str(destination))
        for each in (path, trial_log.beside(path)) if path.name and not path.is_relative_to("/dev") else (path,):
            folders.check_output("--json", each, [*inputs, *invocation.script_args])
        if context.params.get("json"):
            outputs.check_is_report(path)
        context.with_resource(outputs.reserved(path))
        context.with_resource(outputs.without_stale_log(path, resume))
    return Run(str(context.info_name), command_line(invocation.words))


def deliver(report: Report, destination: str | Path | None, saved: str | None = None) -> NoReturn:
    """Save the report, print the answer, and exit with its code. `saved` replaces the report's own JSON."""
    saved = saved or as_json(report)
    if destination == "-":
        sys.stdout.write(saved)
    else:
        try:
            if destination:  # first: nothing that goes wrong in the terminal may lose it
                folders.write_atomically(Path(destination), saved)
        finally:
            terminal.show(sections(report, brief=True), Console(highlight=False))
        if destination:
            print(inert(printable(f"Report: {destination}")), file=sys.stderr)
    raise typer.Exit(INTERRUPTED if report.exit_code is None else report.exit_code)


def as_json(report: Report) -> str:
    return report.as_json(indent=2) + "\n"


def carry_out(
    context: typer.Context,
    settings: Settings,
    command: Callable[[Session], Result[Any]],
    destination: str | Path | None,
    target: str | None = None,
    finish: Callable[[Report], str | None] = lambda report: None,
    log_apart: bool = False,
    inputs: Sequence[str | Path] = (),
) -> NoReturn:
    """Run a command that has trials. `finish` runs even after Ctrl-C, and may return the text to save."""
    stem = stem_for(str(context.info_name), target)
    if destination != "-":
        destination = Path(destination or default_path(stem))
    run = start(context, destination, inputs, settings.resume)
    beside = isinstance(destination, Path) and not (log_apart or destination.is_relative_to("/dev"))
    path = Path(destination) if beside else default_path(stem, folders.writable_cache() / "runs")
    path.parent.mkdir(parents=True, exist_ok=True)
    log = trial_log.beside(path)
    earlier = [*sorted(path.parent.glob(f"{stem}-*{trial_log.SUFFIX}")), log]
    # Standard output is for the answer alone, and Ray prints its own news there.
    with contextlib.redirect_stdout(sys.stderr), Display() as progress:
        session = Session(run, settings, progress, log, earlier if settings.resume else (), PipedInput.if_any())
        try:
            session.carry_out(command)
        except KeyboardInterrupt:
            run.interrupted = not run.ended
        except NoVerdict as error:
            run.blocked = str(error)
    report = session.report()
    if target and report.trials:
        _remember(target, context.obj.script_args)
    deliver(report, destination, finish(report))


def _latest_file() -> Path:
    return folders.cache() / "latest" / hashlib.sha256(os.getcwdb()).hexdigest()[:16]


def _remember(target: str, args: list[str]) -> None:
    with contextlib.suppress(OSError):
        # None in place of arguments that must not be saved.
        folders.write_atomically(_latest_file(), json.dumps([target, None if privacy.holds_secret(args) else args]))


def latest_target() -> tuple[str, list[str]] | None:
    """The target of the latest run in this folder, with its arguments."""
    try:
        target, args = json.loads(_latest_file().read_text())
    except (OSError, ValueError):
        return None
    if args is None:
        raise UsageError(
            "The arguments of the latest run here held a secret, so they were not kept. Name its target again."
        )
    return target, args
