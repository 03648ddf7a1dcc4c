"""The commands about logs, saved runs and suites."""

import contextlib
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from compilecheck.cli.options import Json, Repo, with_settings
from compilecheck.errors import UsageError, suggest
from compilecheck.settings import Settings

if TYPE_CHECKING:
    from compilecheck.report.model import Report

FORMATS = ("table", "md", "html", "junit", "csv", "json")
_SUFFIXES = {".md": "md", ".html": "html", ".xml": "junit", ".csv": "csv", ".json": "json"}
_SUMMARY_CHARS = 250_000  # GitHub drops a step summary above 1 MiB


def classify(
    context: typer.Context,
    logs: Annotated[list[str], Argument(help="Files or folders; - for standard input.", show_default=False)],
    json: Json = None,
) -> None:
    """Which distinct failures are in these logs?"""
    from compilecheck.cli import delivery
    from compilecheck.diagnose import classify as run
    from compilecheck.report.build import build

    started = delivery.start(context, json, logs)
    delivery.deliver(build(started.end(run.classify([*logs, *context.obj.script_args]))), json)


def compare(
    context: typer.Context,
    old: Annotated[Path, Argument(help="A report or a baseline.")],
    new: Annotated[Path, Argument(help="A later report.")],
    json: Json = None,
) -> None:
    """What is new, known, fixed or moved between two saved runs?"""
    from compilecheck.cli import delivery
    from compilecheck.report.build import build
    from compilecheck.suite import changes

    found = build(delivery.start(context, json, [old, new]).end(changes.compare(old, new)))
    _tell_github(found, json)
    delivery.deliver(found, json)


@with_settings()
def nightly(
    context: typer.Context,
    settings: Settings,
    config: Annotated[Path | None, Option(metavar="FILE", help="The suite; by default the nearest one.")] = None,
    baseline: Annotated[Path | None, Option(metavar="FILE", help="Another baseline than the suite's.")] = None,
    update_baseline: Annotated[bool, Option("--update-baseline", metavar="", help="Accept tonight's results.")] = False,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where the reports go.")] = Path("reports"),
    repo: Repo = None,
    json: Json = None,
) -> None:
    """Run the project's suite. What got worse since the baseline?"""
    from compilecheck import folders
    from compilecheck.cli import delivery
    from compilecheck.report.model import Report
    from compilecheck.suite import config as suites
    from compilecheck.suite import nightly as run

    def finish(found: Report) -> None:
        for name, form in (("nightly.html", "html"), ("nightly.xml", "junit"), ("nightly.json", "json")):
            folders.write_atomically(output / name, _render(found, form))
        _tell_github(found, json)

    earlier = []
    with contextlib.suppress(UsageError):  # the history is a nicety; a damaged night must not stop this one
        earlier.append(Report.load(output / "nightly.json"))
    path = suites.find(config)
    folders.check_writable(output / "nightly.json")
    # The budget is for explaining new failures. The suite itself always runs whole.
    delivery.carry_out(
        context,
        replace(settings, budget=None),
        lambda session: run.run(session, path, baseline, update_baseline, earlier, settings.budget, repo),
        json or output / "nightly.json",
        finish=finish,
        inputs=[path, baseline or path.parent / suites.load(path).baseline] if json else [],
    )


def _tell_github(found: "Report", json: str | None) -> None:
    from compilecheck.render import markdown, tables
    from compilecheck.render.sections import sections

    if os.environ.get("GITHUB_ACTIONS") == "true":
        for line in tables.annotations(found):
            print(line, file=sys.stderr if json == "-" else sys.stdout)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary, "a", encoding="utf-8") as file:
            file.write(markdown.write(sections(found, brief=True))[:_SUMMARY_CHARS])


def _render(found: "Report", form: str) -> str:
    from compilecheck.cli.delivery import as_json
    from compilecheck.render import html, markdown, tables
    from compilecheck.render.sections import sections

    writers = {"html": html.write, "junit": tables.junit, "csv": tables.csv, "json": as_json}
    return writers[form](found) if form in writers else markdown.write(sections(found))


def report(
    runs: Annotated[list[Path], Argument(help="Reports or trial logs. Several are joined.", show_default=False)],
    form: Annotated[
        str | None, Option("--format", metavar="F", help=f"{', '.join(FORMATS)}; by default, from -o.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Instead of standard output.")] = None,
) -> None:
    """A saved run again, in another format. Exits 3 if a shard is missing, or the run was cut short."""
    from rich.console import Console

    from compilecheck import folders
    from compilecheck.render import terminal
    from compilecheck.render.sections import INCOMPLETE, sections
    from compilecheck.report.exit_code import exit_code
    from compilecheck.suite import merge

    form = form or _SUFFIXES.get(output.suffix if output else "", "table")
    if form not in FORMATS:
        raise UsageError(f"Unknown format '{form}'. {suggest(form, FORMATS)}")
    if output:
        folders.check_output("-o", output, runs)
    found, conclusion = merge.load(runs)
    if form == "table":
        console = Console(highlight=False, force_terminal=False if output else None)
        with console.capture() as captured:
            terminal.show(sections(found), console)
        text = captured.get()
    else:
        text = _render(found, form)
    if output:
        folders.write_atomically(output, text)
    else:
        sys.stdout.write(text)
    if not found.complete and (output or form != "table"):
        print(f"compilecheck: {INCOMPLETE}", file=sys.stderr)
    raise typer.Exit(exit_code("report", conclusion, found.complete))
