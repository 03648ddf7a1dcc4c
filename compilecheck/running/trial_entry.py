"""Writes down what a trial came to, as the records of a report."""

from compilecheck import privacy
from compilecheck.protocol import events, outcomes
from compilecheck.protocol.attempt import Attempt
from compilecheck.report.ledger import Entry
from compilecheck.report.model import Failure, Trial
from compilecheck.running.request import Request
from compilecheck.targets.target import SourceFile
from compilecheck.trial.purpose import Purpose
from compilecheck.verdicts import emulation, limits, tracing
from compilecheck.verdicts.catalogue import Catalogue
from compilecheck.verdicts.coverage import coverage_of
from compilecheck.verdicts.explanation import explain
from compilecheck.verdicts.failure import failure_of
from compilecheck.verdicts.faults import blame_of
from compilecheck.verdicts.judgement import Judgement, inconclusive

_MOST_DETAILS = 200  # of graph breaks, and of recompiles; the counts have no such bound


def entry_for(request: Request, key: str, concluded: Judgement, catalogue: Catalogue) -> Entry:
    judgement, attempt, environment = concluded, concluded.attempt, request.place.environment
    privacy.remember_parameters(request.params)
    if seen := attempt.last(events.RunsOn):
        _complete_environment(request, seen)
    if seen and seen.torch != environment.torch:
        judgement = inconclusive(f"the trial imported torch {seen.torch}, not {environment.torch}", transient=True)
    if request.target.variations and judgement.status == "inconclusive" and _gave_no_graph(attempt):
        judgement = Judgement("invalid", "it gives Dynamo no graph, and runs in eager")
    found = judgement.signature
    failure = _failure(request, judgement, catalogue) if found else None
    took_too_long = found and (found.kind == "timeout" or found.id == limits.COMPILE_SECONDS)
    trial = Trial(
        target=request.target.name,
        params=request.params,
        status=judgement.status,
        kind=failure.kind if failure else None,
        compile_only=request.place.device.emulated and emulation.only_compiled(attempt),
        simulated=emulation.simulated(attempt),
        signature=found.id if found else None,
        reason=judgement.reason,
        warnings=[*concluded.warnings, *(emulation.warnings(attempt) if request.place.device.emulated else ())],
        coverage=coverage_of(attempt),
        variation=request.variation,
        environment=environment.id,
        seconds=round(attempt.seconds, 3),
        attempts=concluded.attempts,
        failed_attempts=concluded.failed_attempts,
        fresh=request.purpose is Purpose.FRESH,
        searched=request.purpose is Purpose.SEARCH or (request.purpose is Purpose.FRESH and bool(request.size)),
        graph_nodes=sum(each.nodes for each in attempt.all(events.Lowered)) or None,
        time_spent=_shares(attempt) if took_too_long else {},
        compile_seconds=round(tracing.compile_seconds(attempt), 3) or None,
        graph_breaks=tracing.graph_breaks(attempt.processes)[:_MOST_DETAILS],
        recompiles=tracing.recompiles(attempt.processes)[:_MOST_DETAILS],
        timings=[limits.timing_of(each) for each in concluded.timed],
        memory_growth=concluded.memory,
        second_start=concluded.second_start,
    )
    # Which files a command reads is unknown, so nothing tells whether its verdict still holds.
    return Entry(
        key=None if judgement.transient or request.target.own_process else key,
        trial=trial,
        failure=failure,
        environment=environment,
    )


def _complete_environment(request: Request, seen: events.RunsOn) -> None:
    """With what only a trial can tell."""
    environment, is_chosen = request.place.environment, request.settings.torch or request.settings.python
    if seen.torch != environment.torch and request.target.own_process and not is_chosen:
        # Which interpreter the command starts was only a guess.
        environment.torch, environment.triton, environment.git_version = seen.torch, None, None
    if seen.torch == environment.torch:
        environment.threads, environment.vector_isa = seen.threads, seen.vector_isa
        environment.gpu = seen.gpu or environment.gpu


def _failure(request: Request, failed: Judgement, catalogue: Catalogue) -> Failure:
    assert failed.signature
    failure = failure_of(failed.signature, failed.traceback, catalogue)
    failure.ranks = list(failed.ranks)
    failure.test = (failed.attempt.outcome and failed.attempt.outcome.test) or None
    if blame := blame_of(failed):
        failure.fault, failure.cause = blame.fault, blame.cause
    failure.replay, failure.explanation = request.command(), explain(failed.signature, failed.attempt)
    line, target = failure.user_line, request.target
    if line and isinstance(target, SourceFile) and failed.attempt.last(events.Loaded) == events.Loaded(line.file):
        line.file = str(target.path)
        line.source = "".join(target.text_at(request.params).splitlines()[line.line - 1 : line.line]).strip()
    return failure


def _gave_no_graph(attempt: Attempt) -> bool:
    return isinstance(attempt.outcome, outcomes.Finished) and not any(each.graphs for each in attempt.all(events.Tally))


def _shares(attempt: Attempt) -> dict[str, float]:
    """Each stage's share of the time inside compiled calls."""
    seconds: dict[str, float] = {}
    for spent in (each for process in attempt.processes for each in process.spent):
        seconds[spent.stage] = seconds.get(spent.stage, 0) + spent.seconds
    shares = {stage: round(own / sum(seconds.values()), 2) for stage, own in seconds.items()}
    return dict(sorted(((stage, share) for stage, share in shares.items() if share), key=lambda item: -item[1]))
