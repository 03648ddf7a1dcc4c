"""Writes down what a trial came to, as the records of a report."""

import re
from collections import Counter

from compilecheck.report.model import Failure, Line, Trial
from compilecheck.running.request import Request
from compilecheck.running.trial_log import Entry
from compilecheck.verdicts import attempts
from compilecheck.verdicts.catalogue import Catalogue
from compilecheck.verdicts.judge import Judgement
from compilecheck.verdicts.signature import Signature

_TRACEBACK_CHARS = 20_000
_OWN_FRAMES = re.compile(r'  File "[^"\n]*/compilecheck/worker/.*\n(?:    .*\n)*')


def failure_of(found: Signature, traceback: str, catalogue: Catalogue) -> Failure:
    frame = found.user_frame
    traceback = _OWN_FRAMES.sub("", traceback)
    if len(traceback) > _TRACEBACK_CHARS:
        traceback = f"{traceback[:_TRACEBACK_CHARS]}\n[cut]"
    return Failure(
        id=found.id,
        kind=found.kind,  # type: ignore[arg-type]
        exception=found.exception,
        message=found.message,
        stage=found.stage,
        direction=found.direction,
        raised_in=found.place or None,
        operator=found.operator or None,
        user_line=Line(file=frame.path, line=frame.line, source=frame.source) if frame else None,
        traceback=traceback,
        known=catalogue.lookup(found),
    )


def entry_for(request: Request, key: str, outcome: attempts.Outcome, catalogue: Catalogue) -> Entry:
    judgement, facts, environment = outcome.judgement, outcome.facts, request.place.environment
    seen = facts.get("environment", {})
    if seen.get("torch", environment.torch) != environment.torch:
        reason = f"the trial imported torch {seen['torch']}, not {environment.torch}"
        judgement = Judgement("inconclusive", reason, transient=True)
    elif seen:
        environment.threads, environment.vector_isa = seen["threads"], seen["vector_isa"]
        environment.gpu = seen["gpu"] or environment.gpu
    found, failure = judgement.signature, None
    if found:
        failure = failure_of(found, judgement.traceback, catalogue)
        failure.replay = request.command()
        if (line := failure.user_line) and line.file == facts.get("path"):
            lines = request.target.source_at(request.params).splitlines()
            line.file = str(request.target.path)
            line.source = "".join(lines[line.line - 1 : line.line]).strip()
    trial = Trial(
        target=request.target.name,
        params=request.params,
        status=judgement.status,
        kind=failure.kind if failure else None,
        compile_only=environment.device == "profile",
        signature=found.id if found else None,
        reason=judgement.reason,
        warnings=outcome.warnings,
        variation=request.variation,
        environment=environment.id,
        seconds=round(facts.get("seconds", 0), 3),
        attempts=outcome.attempts,
        failed_attempts=outcome.failed_attempts,
        fresh=request.fresh,
        searched=request.searched,
        graph_nodes=facts.get("nodes"),
        time_spent=_shares(facts.get("samples", [])) if found and found.kind == "timeout" else {},
    )
    return Entry(key=None if judgement.transient else key, trial=trial, failure=failure, environment=environment)


def _shares(samples: list[list[str]]) -> dict[str, float]:
    counts = Counter(stage for stage, _ in samples)
    return {stage: round(count / len(samples), 2) for stage, count in counts.most_common()}
