"""The commands as functions. Each returns the report, prints nothing, and writes only where it is told to.

Keyword options are the command line's, spelt with underscores: `gpu_profile="t4"`, `timeout=60`.
Wrong usage raises `UsageError`; a machine on which nothing can run raises `NoVerdict`.
"""

import os
import pathlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from compilecheck import folders, privacy
from compilecheck.authoring import Value
from compilecheck.diagnose import bisect as bisecting
from compilecheck.diagnose import classify as classifying
from compilecheck.diagnose import reduce as reducing
from compilecheck.diagnose import sharing
from compilecheck.diagnose import sweep as sweeping
from compilecheck.diagnose import triage as triaging
from compilecheck.diagnose.session import Session
from compilecheck.errors import UsageError, suggest
from compilecheck.report.build import Run, build
from compilecheck.report.model import Report
from compilecheck.report.result import Result
from compilecheck.settings import Settings
from compilecheck.targets import reading
from compilecheck.targets.values import Dim, parse_dim

__all__ = ["Report", "bisect", "check", "classify", "reduce", "sweep", "triage"]
Path = str | os.PathLike[str]
Target = Path | Sequence[str]  # a list of words is a command


def _run(action: str, options: dict[str, Any], command: Callable[[Session], Result[Any]]) -> Report:
    known = [field.name for field in fields(Settings) if field.name != "resume"]  # there is no log to resume from
    for name in options.keys() - known:
        raise UsageError(f"Unknown option '{name}'. {suggest(name, known)}")
    privacy.remember_environment()
    session = Session(Run(action), Settings(**options))
    session.carry_out(command)
    return session.report().savable()


def _asked(
    target: Target, params: Mapping[str, Any] | None, args: Sequence[str]
) -> tuple[str, dict[str, list[Any]], Sequence[str]]:
    lists = {name: [value] if isinstance(value, Value) else list(value) for name, value in (params or {}).items()}
    if isinstance(target, str | os.PathLike):
        return os.fspath(target), lists, args
    name, args = reading.after_dashes([*map(os.fspath, target), *args])
    return name, lists, args


def check(
    target: Target, params: Mapping[str, Value] | None = None, *, args: Sequence[str] = (), **options: Any
) -> Report:
    """Does compiled agree with eager at one point?"""
    return _run("check", options, lambda session: sweeping.check(session, *_asked(target, params, args)))


def sweep(
    target: Target,
    params: Mapping[str, Value | Sequence[Value]] | None = None,
    *,
    args: Sequence[str] = (),
    **options: Any,
) -> Report:
    """The verdict at each point of a grid. `params` replaces the scenario's own sweep values."""
    return _run("sweep", options, lambda session: sweeping.sweep(session, *_asked(target, params, args)))


def bisect(
    target: Target,
    params: Mapping[str, Value] | None = None,
    *,
    dim: str | None = None,
    scope: bool = False,
    cause: bool = True,
    stage: bool = False,
    workarounds: bool = False,
    versions: str | None = None,
    repo: Path | None = None,
    follow: str | None = None,
    args: Sequence[str] = (),
    **options: Any,
) -> Report:
    """Search a size (`dim="n=1:64"`), the stages or the versions. With none of them, the target's own sizes."""
    wanted: Dim | None = None if dim is None else parse_dim(dim)
    return _run(
        "bisect",
        options,
        lambda session: bisecting.bisect(
            session,
            *_asked(target, params, args),
            dim=wanted,
            by_stage=stage,
            versions=versions,
            repo=None if repo is None else pathlib.Path(repo),
            follow=follow,
            with_scope=scope,
            with_cause=cause,
            with_workarounds=workarounds,
        ),
    )


def reduce(
    target: Target, params: Mapping[str, Value] | None = None, *, args: Sequence[str] = (), **options: Any
) -> Report:
    """The smallest script with the same failure, in the report's `reduction.source`."""
    options["budget"] = options.get("budget") or reducing.DEFAULT_BUDGET
    asked = _asked(target, params, args)
    return _run("reduce", options, lambda session: reducing.reduce_program(session, session.open(*asked)))


def triage(
    target: Target,
    params: Mapping[str, Value] | None = None,
    *,
    output: Path | None = None,
    versions: str | None = None,
    repo: Path | None = None,
    args: Sequence[str] = (),
    **options: Any,
) -> Report:
    """A reproducer, a cure, the stage and the sizes. With `output`, the files of a bug report go into that folder."""
    options["budget"] = options.get("budget") or triaging.default_budget(versions)
    name, lists, args = _asked(target, params, args)
    read = reading.read(name, tuple(args))
    if output is not None:
        for path in sharing.files_in(pathlib.Path(output)):
            folders.check_output("output", path, [*read.files, *args])
    files: dict[str, str] = {}
    clone = None if repo is None else pathlib.Path(repo)
    report = _run(
        "triage",
        options,
        lambda session: triaging.triage(session, session.open(name, lists, args), files, versions, clone),
    )
    if output is not None:
        sharing.write_folder(pathlib.Path(output), report, files, read)
    return report


def classify(*logs: Path) -> Report:
    """The distinct failures in log files and folders."""
    return build(Run("classify").end(classifying.classify([os.fspath(log) for log in logs]))).savable()
