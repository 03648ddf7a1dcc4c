"""The commands as functions. Each returns the report, prints nothing and writes no report file.

Keyword options are the command line's, spelt with underscores: `gpu_profile="t4"`, `timeout=60`.
Wrong usage raises `UsageError`; a machine on which nothing can run raises `NoVerdict`.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from compilecheck.diagnose import bisect as bisecting
from compilecheck.diagnose import classify as classifying
from compilecheck.diagnose import sweep as sweeping
from compilecheck.diagnose.session import Session, new_report
from compilecheck.errors import UsageError, suggest
from compilecheck.report.model import Report, Value
from compilecheck.settings import Settings
from compilecheck.targets.values import Dim, parse_dim

__all__ = ["Report", "bisect", "check", "classify", "sweep"]
Path = str | os.PathLike[str]


@contextlib.contextmanager
def _session(action: str, options: dict[str, Any]) -> Iterator[Session]:
    known = [field.name for field in fields(Settings) if field.name != "resume"]  # there is no log to resume from
    for name in options.keys() - known:
        raise UsageError(f"Unknown option '{name}'. {suggest(name, known)}")
    with Session(new_report(action), Settings(**options)) as session:
        yield session


def _lists(params: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    return {name: [value] if isinstance(value, Value) else list(value) for name, value in (params or {}).items()}


def check(
    target: Path, params: Mapping[str, Value] | None = None, *, args: Sequence[str] = (), **options: Any
) -> Report:
    """Does compiled agree with eager at one point?"""
    with _session("check", options) as session:
        sweeping.check(session, os.fspath(target), _lists(params), args)
    return session.report


def sweep(
    target: Path,
    params: Mapping[str, Value | Sequence[Value]] | None = None,
    *,
    args: Sequence[str] = (),
    **options: Any,
) -> Report:
    """The verdict at each point of a grid. `params` replaces the scenario's own sweep values."""
    with _session("sweep", options) as session:
        sweeping.sweep(session, os.fspath(target), _lists(params), args)
    return session.report


def bisect(
    target: Path,
    params: Mapping[str, Value] | None = None,
    *,
    dim: str | None = None,
    scope: bool = False,
    cause: bool = True,
    stage: bool = False,
    workarounds: bool = False,
    versions: str | None = None,
    args: Sequence[str] = (),
    **options: Any,
) -> Report:
    """Search a size (`dim="n=1:64"`), the stages or the versions. With none of them, the target's own sizes."""
    wanted: Dim | None = None if dim is None else parse_dim(dim)
    with _session("bisect", options) as session:
        bisecting.bisect(
            session,
            os.fspath(target),
            _lists(params),
            args,
            dim=wanted,
            by_stage=stage,
            versions=versions,
            with_scope=scope,
            with_cause=cause,
            with_workarounds=workarounds,
        )
    return session.report


def classify(*logs: Path) -> Report:
    """The distinct failures in log files and folders."""
    report = new_report("classify")
    classifying.classify(report, [os.fspath(log) for log in logs])
    return report
