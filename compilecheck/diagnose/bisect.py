"""`bisect`: runs whichever of the searches were asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compilecheck.diagnose import finding, scope, size, stage, workarounds
from compilecheck.diagnose.session import Session
from compilecheck.errors import UsageError
from compilecheck.report.result import Result, of_questions
from compilecheck.targets.values import Dim
from compilecheck.transplant.clone import Clone


@dataclass
class Bisected:
    next_command: str | None = None


def bisect(
    session: Session,
    name: str,
    params: dict[str, list[Any]],
    args: Sequence[str] = (),
    *,
    dim: Dim | None = None,
    by_stage: bool = False,
    versions: str | None = None,
    repo: Path | None = None,
    follow: str | None = None,
    with_scope: bool = False,
    with_cause: bool = True,
    with_workarounds: bool = False,
) -> Result[Any]:
    if repo and not (versions and with_cause):
        raise UsageError(
            "--repo takes a search over torch builds on to the commit. It needs --versions, and no --no-cause."
        )
    if follow and (repo or not versions):
        raise UsageError(
            "--follow holds torch builds against the first of a range. It needs --versions, and no --repo."
        )
    if versions:
        if dim or by_stage or with_scope or with_workarounds or session.settings.torch or session.settings.python:
            raise UsageError(
                "--versions chooses the torch builds, and searches nothing else. To do it all, use triage."
            )
        from compilecheck.diagnose import costlier
        from compilecheck.diagnose import versions as by_version  # uv and packaging are slow to import

        by_version.split_range(versions)
        if follow:
            return costlier.bisect(session, name, params, args, versions, follow)
        clone = Clone(repo) if repo else None
        names = session.names_in(name, params, args)
        results = [
            by_version.bisect_program(session, each, params, args, versions, with_cause, clone) for each in names
        ]
        return next((each for each in results if each.conclusion != "nothing"), results[0])
    by_stage = by_stage or with_workarounds
    base = session.open(name, params, args)
    sizes = None
    with session.step("the bisection", Bisected()) as result:
        if dim or not by_stage:
            sizes = size.bisect(session, base, dim or Dim(), with_cause)
            found, answers = sizes.answer.finding, [sizes.conclusion]
        else:
            first = finding.establish(session, base)
            found, answers = first.answer, [first.conclusion]
        if found and with_scope:
            answers.append(scope.find(session, found, sizes.answer if sizes else None).conclusion)
        if found and by_stage:
            staged = stage.ablate(session, found)
            answers.append(staged.conclusion)
            if with_workarounds:
                answers.append(workarounds.search(session, found, staged.answer).conclusion)
        result.answer.next_command = found.request.command("triage") if found else None
        result.conclusion = of_questions(answers)
    if result.conclusion == "nothing":
        finding.note_if_fixed(session, base)
    return result
