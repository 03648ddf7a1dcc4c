"""`triage`: every diagnosis within one budget, and the files that a bug report needs."""

import contextlib
from collections.abc import Iterator
from typing import Any

from compilecheck.diagnose import reduce, scope, size, stage, workarounds
from compilecheck.diagnose.session import Session
from compilecheck.diagnose.size import Finding
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.report.model import Ablation
from compilecheck.running import placement
from compilecheck.running.oracle import OutOfBudget
from compilecheck.running.request import Request
from compilecheck.targets import target as targets
from compilecheck.targets.values import Dim

DEFAULT_BUDGET = 540.0
_SLOW_TRIAL = 10  # seconds; beyond this, a diagnosis is better run on the reproducer


@contextlib.contextmanager
def _step(session: Session, name: str, share: float) -> Iterator[None]:
    """A step that cannot finish says so, and the others still run."""
    code = session.report.exit_code
    try:
        with session.share_of_budget(share):
            yield
    except OutOfBudget:
        session.note(f"The budget ran out during {name}; raise --budget for the rest.")
    except (NoVerdict, UsageError) as error:
        session.note(f"{name.capitalize()} could not be done: {error}")
    session.report.exit_code = code


def triage(session: Session, base: Request, files: dict[str, str], versions: str | None = None) -> None:
    """Puts attachments into `files` by name as they are made, so an interruption keeps them."""
    found = stage.establish(session, base)
    if found is None:
        return
    report, trial = session.report, session.oracle.ask(base).trial
    report.ablation = Ablation()
    with _step(session, "the collection of logs", 0.3):
        _collect(session, found, files)
    with _step(session, "the reduction", 0.6 if trial.seconds > _SLOW_TRIAL else 0.4):
        reduce.reduce(session, found, lambda source: files.update({"repro.py": source}))
    subject = found
    if trial.seconds > _SLOW_TRIAL and report.reduction and trial.kind != "timeout":
        subject = Finding(reduce.request_for(report.reduction.source, base.place, found.failure), found.failure)
        session.note("The target is slow to compile, so the ablation and the sizes were measured on repro.py.")
    suspects: list[stage.Step] = []
    with _step(session, "the ablation", 0.35):
        suspects = stage.ablate(session, subject)
    with _step(session, "the search for workarounds", 0.35):
        workarounds.search(session, found, suspects)
    with _step(session, "the search over sizes", 0.5 if versions else 1):
        at_edge = size.bisect(session, subject.request, Dim()) if subject.request.target.sizes else None
        scope.find(session, at_edge if at_edge and at_edge.signature == found.signature else subject)
    if versions:
        from compilecheck.diagnose import versions as by_version

        with _step(session, "the search over versions", 1):
            params: dict[str, list[Any]] = {name: [value] for name, value in base.params.items()}
            by_version.bisect(session, targets.read(base.target.name, base.target.args), params, versions)


def _collect(session: Session, found: Finding, files: dict[str, str]) -> None:
    session.progress.step("collecting logs")
    traced = session.oracle.submit(found.request.probing("collecting logs", artifacts=True))
    files["collect_env.txt"] = placement.ask(session.runner, found.request.place.recipe.python, {"task": "collect_env"})
    facts = traced.result().facts
    for number, (name, text) in enumerate(facts.get("code", [])):
        files[f"generated/{number:02}_{name}.py"] = text
    if "trace_log" in facts:
        files["torch_trace/dedicated_log_torch_trace.log"] = facts["trace_log"]
    else:
        session.note("No TORCH_TRACE log: the process ended before one was written.")
