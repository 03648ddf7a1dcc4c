"""The commands that run a target. Their imports are local, so that `--help` stays quick."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from compilecheck.cli.options import Json, Params, Repo, Target, with_settings
from compilecheck.errors import UsageError
from compilecheck.settings import Settings

if TYPE_CHECKING:
    from compilecheck.diagnose.session import Session
    from compilecheck.report.result import Result

Versions = Annotated[str | None, Option(metavar="A:B", help="Search the torch releases or nightlies from A to B.")]


def _params(texts: list[str] | None) -> dict[str, list[Any]]:
    from compilecheck.targets.values import parse_assignments

    return parse_assignments(texts or [])


def _named(context: typer.Context, target: str | None) -> str:
    """With no TARGET, what follows `--` is the target."""
    from compilecheck.targets import reading
    from compilecheck.targets.posted import target as posted

    if target == posted.STANDARD_INPUT:
        return posted.saved_input()
    if target is None:
        target, context.obj.script_args = reading.after_dashes(context.obj.script_args)
    return target


def _inputs(target: str, args: list[str]) -> list[str | Path]:
    """What no output may replace: the target, the local modules that it imports, and any file among its arguments."""
    from compilecheck.targets import reading

    return [*reading.read(target, tuple(args)).files, *args]


@with_settings()
def check(
    context: typer.Context,
    settings: Settings,
    target: Target = None,
    versions: Annotated[str | None, Option(metavar="A:B", help="For a bug report: find where it was fixed.")] = None,
    param: Params = None,
    json: Json = None,
) -> None:
    """Does compiled agree with eager?"""
    from compilecheck.cli.delivery import carry_out
    from compilecheck.diagnose import sweep as run
    from compilecheck.targets.posted import target as posted

    target = _named(context, target)
    params, args = _params(param), context.obj.script_args
    if versions and not posted.NAME.fullmatch(target):
        raise UsageError("check takes --versions only for a bug report. For a program, use bisect --versions.")

    def command(session: "Session") -> "Result[Any]":
        if not versions:
            return run.check(session, target, params, args)
        from compilecheck.diagnose import bisect as bisecting

        return bisecting.bisect(session, target, params, args, versions=versions)

    carry_out(context, settings, command, json, target)


@with_settings()
def sweep(
    context: typer.Context,
    settings: Settings,
    target: Target = None,
    param: Params = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run part I of N; `report` joins the parts.")] = None,
    json: Json = None,
) -> None:
    """Where in this parameter grid does it fail?"""
    from compilecheck.cli.delivery import carry_out
    from compilecheck.diagnose import sweep as run

    part = re.fullmatch(r"(\d{1,6})/(\d{1,6})", shard or "")
    if shard and not (part and 1 <= int(part[1]) <= int(part[2])):
        raise UsageError(f"Cannot read --shard {shard}. Write I/N with I from 1 to N, such as 2/4.")
    target = _named(context, target)
    params, args, numbers = _params(param), context.obj.script_args, part and (int(part[1]), int(part[2]))
    carry_out(context, settings, lambda session: run.sweep(session, target, params, args, numbers), json, target)


@with_settings()
def bisect(
    context: typer.Context,
    settings: Settings,
    target: Target = None,
    dim: Annotated[
        str | None, Option(metavar="[[NAME=]LO:HI]", help="Search a size. Bare: the target's own sizes.")
    ] = None,
    scope: Annotated[bool, Option("--scope", metavar="", help="Also find which other parameters matter.")] = False,
    cause: Annotated[bool, Option(metavar="", help="Find the line or the change in torch that is behind it.")] = True,
    stage: Annotated[bool, Option("--stage", metavar="", help="Search backends, passes and operators.")] = False,
    workarounds: Annotated[bool, Option("--workarounds", metavar="", help="As --stage, then try workarounds.")] = False,
    versions: Versions = None,
    follow: Annotated[
        str | None, Option(metavar="time|memory", help="With --versions: find where a call needs more than in A.")
    ] = None,
    repo: Repo = None,
    param: Params = None,
    json: Json = None,
) -> None:
    """At which size, stage or torch version does it start to fail?"""
    from compilecheck.cli.delivery import carry_out, latest_target
    from compilecheck.diagnose import bisect as run
    from compilecheck.targets.command import COMMAND
    from compilecheck.targets.values import parse_dim

    said = None
    if target is None and not context.obj.script_args:
        latest = latest_target()
        target, context.obj.script_args = latest or ("cumprod", [])
        named = "the command" if target == COMMAND else target
        said = f"No target was given, so this is {named}, {'from the latest run here' if latest else 'the default'}."
    target = _named(context, target)

    def command(session: "Session") -> "Result[Any]":
        if said:
            session.warn_first(said)
        return run.bisect(
            session,
            target,
            _params(param),
            context.obj.script_args,
            dim=None if dim is None else parse_dim(dim),
            by_stage=stage,
            versions=versions,
            repo=repo,
            follow=follow,
            with_scope=scope,
            with_cause=cause,
            with_workarounds=workarounds,
        )

    carry_out(context, settings, command, json, target)


@with_settings()
def reduce(
    context: typer.Context,
    settings: Settings,
    target: Target = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Where the script goes.")] = Path(
        "reduced.py"
    ),
    param: Params = None,
    json: Json = None,
) -> None:
    """What is the smallest script with the same failure?"""
    from compilecheck import folders
    from compilecheck.cli.delivery import carry_out
    from compilecheck.diagnose import reduce as run

    target = _named(context, target)

    def command(session: "Session") -> "Result[Any]":
        base = session.open(target, _params(param), context.obj.script_args)
        return run.reduce_program(session, base, str(output), lambda source: folders.write_atomically(output, source))

    folders.check_output("-o", output, _inputs(target, context.obj.script_args))
    if json and Path(json).resolve() == output.resolve():
        raise UsageError(f"-o and --json both name {output}. Give the script and the report a file each.")
    carry_out(context, replace(settings, budget=settings.budget or run.DEFAULT_BUDGET), command, json, target)


@with_settings()
def triage(
    context: typer.Context,
    settings: Settings,
    target: Target = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="DIR", help="Where the files go.")] = None,
    versions: Versions = None,
    repo: Repo = None,
    param: Params = None,
    json: Json = None,
) -> None:
    """Everything above within one budget, as a bug report that is ready to post."""
    from compilecheck import folders
    from compilecheck.cli import delivery
    from compilecheck.diagnose import sharing
    from compilecheck.diagnose import triage as run
    from compilecheck.report.model import Report
    from compilecheck.targets import reading

    target = _named(context, target)
    folder = output or delivery.default_path(delivery.stem_for("triage", target)).with_suffix("")
    files: dict[str, str] = {}
    read = reading.read(target, tuple(context.obj.script_args))

    def command(session: "Session") -> "Result[Any]":
        base = session.open(target, _params(param), context.obj.script_args)
        return run.triage(session, base, files, versions, repo)

    def finish(report: Report) -> str:
        return delivery.as_json(sharing.write_folder(folder, report, files, read))

    for path in sharing.files_in(folder):
        folders.check_output("-o", path, [*read.files, *context.obj.script_args])
    settings = replace(settings, budget=settings.budget or run.default_budget(versions))
    # The trial log names local paths, so it stays out of the folder that gets shared.
    delivery.carry_out(context, settings, command, json or folder / "report.json", target, finish, log_apart=True)
