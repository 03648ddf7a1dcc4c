"""Why a boundary is where it is: the `if` in torch at which the two compiles part ways.

Two sizes differ at many harmless branches. A branch is named only if forcing it the passing way
makes the failing size pass.
"""

import contextlib
from concurrent.futures import Future
from typing import Any

from compilecheck.diagnose.session import Session
from compilecheck.execution.oracle import OutOfBudget, Request, Verdict
from compilecheck.model import Boundary, Cause

_MOST_CANDIDATES = 8
Traces = list[Future[Verdict]]


def start(session: Session, passing: Request, failing: Request) -> Traces:
    requests = (each.probing("branch trace", trace_branches=True, cubins="never") for each in (passing, failing))
    return [session.oracle.submit(request) for request in requests]


def finish(session: Session, traces: Traces, boundary: Boundary) -> None:
    session.progress.step("looking for the cause")
    with contextlib.suppress(OutOfBudget):
        passing, failing = (trace.result() for trace in traces)
        boundary.passing_kernels, boundary.failing_kernels = _kernels(passing), _kernels(failing)
        candidates = divergences(passing.facts.get("branches", {}), failing.facts.get("branches", {}), boundary)
        base = failing.request
        width = session.runner.jobs
        # The likeliest alone first: it is usually right, and a second trial would only slow it down.
        batches = [candidates[:1], *(candidates[n : n + width] for n in range(1, _MOST_CANDIDATES, width))]
        for batch in batches:
            forced = session.oracle.ask_all(
                base.probing("forced branch", force_branch=each, trace_branches=False, cubins="never") for each in batch
            )
            for branch, verdict in zip(batch, forced):
                if verdict.trial.status == "pass":
                    boundary.cause = Cause(
                        file=branch["file"],
                        line=branch["line"],
                        source=verdict.facts["branch_source"],
                        passing_values=branch["passing_values"],
                        failing_values=branch["values"],
                    )
                    return


def _kernels(verdict: Verdict) -> list[str]:
    return list(dict.fromkeys(verdict.facts.get("kernels", [])))


def divergences(passing: dict[str, Any], failing: dict[str, Any], boundary: Boundary) -> list[dict[str, Any]]:
    """Each `if` that went another way on other numbers, those that saw the size itself first."""
    found = []
    for site in passing.keys() & failing.keys():
        for (_, outcome, good), (when, other, bad) in zip(passing[site], failing[site]):
            if outcome == other:
                continue
            differing = [(good[name], bad[name]) for name in good.keys() & bad.keys() if good[name] != bad[name]]
            if any(not isinstance(value, bool) for value, _ in differing):
                file, line = site.split(":")
                branch = {"file": file, "line": int(line), "outcome": outcome, "values": bad, "passing_values": good}
                found.append(((boundary.passing, boundary.failing) not in differing, when, branch))
            break
    return [branch for *_, branch in sorted(found, key=lambda each: each[:2])]
