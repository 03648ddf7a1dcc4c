"""`triage`: every diagnosis within one budget, and the files that a bug report needs."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from compilecheck.diagnose import finding, probing, recorded, reduce, scope, size, stage, terms, workarounds
from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.session import Session
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.protocol.answers import CollectedEnv
from compilecheck.protocol.jobs import CollectEnv
from compilecheck.protocol.probes import GeneratedCode, KeepArtifacts, TraceLog
from compilecheck.render.scrub import without_variables
from compilecheck.report.result import Result
from compilecheck.report.searches import Reduction
from compilecheck.running import placement
from compilecheck.running.request import Request
from compilecheck.targets.posted.target import Posted
from compilecheck.targets.values import Dim
from compilecheck.transplant.clone import Clone

_BUDGET = 540.0
_REPRODUCER, _UNCONFIRMED = "repro.py", "smaller.py"


def default_budget(versions: str | None) -> float:
    return _BUDGET * (4 if versions else 1)


@contextlib.contextmanager
def _part(session: Session, name: str, share: float) -> Iterator[None]:
    """A part that cannot finish says so, and the others still run."""
    try:
        with session.step(name, None), session.oracle.budget.share(share):
            yield
    except (NoVerdict, UsageError) as error:
        session.note(f"{name.capitalize()} could not be done: {error}")


def triage(
    session: Session, base: Request, files: dict[str, str], versions: str | None = None, repo: Path | None = None
) -> Result[Any]:
    """Puts attachments into `files` by name as they are made, so an interruption keeps them."""
    if repo and not versions:
        raise UsageError("--repo takes a search over torch builds on to the commit. It needs --versions.")
    clone = Clone(repo) if repo else None
    first = finding.establish(session, base)
    if (found := first.answer) is None:
        finding.note_if_fixed(session, base)
        if versions and isinstance(base.target, Posted):  # then the question is where it was fixed
            return _search_versions(session, base, versions, clone)
        return first
    if found.failure.fault in ("program", "cache"):  # its cause says what to change, and there is no bug to report
        return first
    reducing = reduce.Reducing(session, found, _UNCONFIRMED, lambda source: files.update({_UNCONFIRMED: source}))
    # What the other diagnoses work on: the smallest script, or else the recording, or else the program.
    subject, smallest, stages = found, None, stage.Stages()
    # The reproducer and the cure come first, and may take nearly all the budget. The stage tells which cures to try.
    with _part(session, "the reduction", 0.6):
        smallest = reducing.shrink()
    if smallest:
        with _part(session, "the check of the reproducer", 1):
            _name_script(reducing.conclude().answer.reduction, files)
    with _part(session, "the search for the stage", 0.3):
        subject = smallest or recorded.subject(session, found)
        stages = stage.ablate(session, subject).answer
    with _part(session, "the search for workarounds", 0.9):
        workarounds.search(session, found, stages, subject)
    with _part(session, "the collection of logs", 0.5):
        machine = placement.ask(session.runner, base.place.spec.python, CollectEnv(), CollectedEnv)
        files["collect_env.txt"] = machine.text
        _collect(session, subject, files)
    with _part(session, "the search over sizes", 0.5 if versions else 1):
        # A scenario's parameters are written to be searched. A matter of time is about the program's own sizes.
        sized = found if base.target.own_grid or found.failure.kind in ("timeout", "limit") else subject
        if sized.request.target.sizes:
            sized = probing.cheapest_form(session, recorded.with_more_draws(sized))
        sizes = size.bisect(session, sized.request, Dim()).answer if sized.request.target.sizes else None
        at_edge = sizes and sizes.finding
        scope.find(session, at_edge if at_edge and at_edge.signature == found.signature else sized, sizes)
        if sizes and sized.is_stand_in:
            terms.trace(session, found, reducing.sizes, sizes.searches)
    if versions:
        with _part(session, "the search over versions", 1):
            _search_versions(session, subject.request, versions, clone)
    return first


def _search_versions(session: Session, request: Request, versions: str, clone: Clone | None) -> Result[Any]:
    from compilecheck.diagnose import difference
    from compilecheck.diagnose import versions as by_version

    params: dict[str, list[Any]] = {name: [value] for name, value in request.params.items()}
    result = by_version.bisect(session, request.target, params, versions)
    for transition in result.answer.transitions:
        difference.name_change(session, request.target, params, transition, clone)
    return result


def _name_script(reduction: Reduction | None, files: dict[str, str]) -> None:
    assert reduction
    if reduction.verified:
        files[_REPRODUCER], reduction.path = files.pop(_UNCONFIRMED), _REPRODUCER


def _collect(session: Session, found: Finding, files: dict[str, str]) -> None:
    session.progress.step("collecting logs")
    attempt = session.oracle.ask(found.request.probing("collecting logs", KeepArtifacts())).attempt
    for number, code in enumerate(attempt.all(GeneratedCode)):
        name = re.sub(r"[^\w.-]", "_", code.name)  # a stranger's program can send any name
        files[f"generated/{number:02}_{name}.py"] = code.text
    if trace := attempt.last(TraceLog):
        files["torch_trace/dedicated_log_torch_trace.log"] = without_variables(trace.text)
    else:
        session.note("No TORCH_TRACE log: the process ended before one was written.")
