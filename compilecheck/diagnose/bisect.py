"""`bisect`: runs whichever of the searches were asked for."""

from collections.abc import Sequence
from typing import Any

from compilecheck.diagnose import scope, size, stage, workarounds
from compilecheck.diagnose.session import Session
from compilecheck.errors import UsageError
from compilecheck.exits import NO_VERDICT
from compilecheck.running.oracle import OutOfBudget
from compilecheck.targets import target as targets
from compilecheck.targets.values import Dim


def bisect(
    session: Session,
    name: str,
    params: dict[str, list[Any]],
    args: Sequence[str] = (),
    *,
    dim: Dim | None = None,
    by_stage: bool = False,
    versions: str | None = None,
    with_scope: bool = False,
    with_cause: bool = True,
    with_workarounds: bool = False,
) -> None:
    report = session.report
    if versions:
        if dim or by_stage or with_scope or with_workarounds or session.settings.torch or session.settings.python:
            raise UsageError(
                "--versions chooses the torch builds, and searches nothing else. To do it all, use triage."
            )
        from compilecheck.diagnose import versions as by_version  # uv and packaging are slow to import

        report.target = name
        report.exit_code = by_version.bisect(session, targets.read(name, tuple(args)), params, versions)
        return
    by_stage = by_stage or with_workarounds
    base = session.open(name, params, args)
    try:
        if dim or not by_stage:
            found = size.bisect(session, base, dim or Dim(), with_cause)
        else:
            found = stage.establish(session, base)
        if found:
            report.next_command = found.request.command("triage")
        if found and with_scope:
            scope.find(session, found)
        if found and by_stage:
            suspects = stage.ablate(session, found)
            if with_workarounds:
                workarounds.search(session, found, suspects)
    except OutOfBudget:
        session.note("The budget ran out; this is the best answer so far.")
        report.exit_code = NO_VERDICT if report.exit_code is None else report.exit_code
