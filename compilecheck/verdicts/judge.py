"""Judges one attempt: whose fault, if anyone's, and under which signature."""

from dataclasses import replace

from compilecheck.errors import UsageError
from compilecheck.frames import Frame
from compilecheck.protocol import calls, events, outcomes
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.coverage import CodeRan
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.probes import CaptureGraphs
from compilecheck.verdicts import coverage, emulation, limits, own_kernels, signature, stoppages, tracing
from compilecheck.verdicts.judgement import Judgement, WorkerFault, error_in, inconclusive, summary
from compilecheck.verdicts.machine_faults import KEPT_OUT, OUT_OF_MEMORY, is_kept_out, machine_fault
from compilecheck.verdicts.signature import Signature


def judge(attempt: Attempt, job: Job) -> Judgement:
    if blocked := _blocked(attempt, job):
        return blocked
    judgement = _judge_run(attempt, job)
    outcome = attempt.outcome
    if (found := judgement.signature) and not found.user_frame and outcome and outcome.caller:
        judgement = replace(judgement, signature=replace(found, user_frame=Frame(**vars(outcome.caller))))
    if judgement.signature and job.stand_in and job.stand_in.signature and isinstance(outcome, outcomes.Mismatch):
        judgement = replace(judgement, signature=replace(judgement.signature, id=job.stand_in.signature))
    # A kernel that torch cannot analyse gives the very error that a wrong analysis gives.
    if found and attempt.last(events.UnanalysedKernel) and (job.device.emulated or job.stand_in):
        return inconclusive("torch could not analyse a Triton kernel, and took all its inputs for mutated")
    return emulation.doubt(judgement, attempt, job) if job.device.emulated else judgement


def _blocked(attempt: Attempt, job: Job) -> Judgement | None:
    """What kept the trial from saying anything about the compiler."""
    if attempt.stopped == "refused":
        return inconclusive(attempt.output, transient=True)
    if attempt.stopped == "lost":
        last = attempt.output.strip().rpartition("\n")[2]
        return inconclusive(f"the worker process was lost{f': {last}' if last else ''}", transient=True)
    if attempt.stopped == "memory" and (started := attempt.last(events.Started)):
        reason = f"out of memory: it used more than {started.memory_limit >> 20} MiB (--memory-limit)"
        return inconclusive(reason, transient=True, may_be_ours=True)
    if not isinstance(outcome := attempt.outcome, outcomes.Raised):
        return None
    text, error = outcome.traceback, error_in(outcome.traceback)
    if job.sealed and is_kept_out(text):
        return inconclusive(f"{KEPT_OUT} ({summary(text)})")
    if fault := machine_fault(error):
        return inconclusive(f"{fault} ({summary(text)})", transient=True, may_be_ours=fault == OUT_OF_MEMORY)
    if error.exception.endswith("InvalidBackend"):
        if job.overrides.backend:
            raise UsageError(f"Unknown backend '{job.overrides.backend}'. Try inductor, aot_eager or eager.")
        return Judgement("invalid", f"the program names a backend that this torch lacks ({summary(text)})")
    match outcome:
        case outcomes.Fault():
            raise WorkerFault(text)
        case outcomes.BrokenInstall():
            return inconclusive(f"torch's compiler does not load; run compilecheck doctor ({summary(text)})", True)
        case outcomes.Unsupported():
            return inconclusive(f"this torch lacks something that the trial needs ({summary(text)})")
    return None


def _judge_run(attempt: Attempt, job: Job) -> Judgement:
    if attempt.stopped == "timeout":
        return limits.too_long(attempt, job) or stoppages.timeout(attempt, job)
    match outcome := attempt.outcome:
        case None:
            return stoppages.death(attempt, job)
        case outcomes.Finished():
            return limits.too_many(attempt, job.limits) or limits.too_long(attempt, job) or _finished(attempt, job)
        case outcomes.CompiledError():
            return _compiled_error(outcome, attempt)
        case outcomes.ScriptError():
            return _script_error(outcome.traceback, attempt)
        case outcomes.MissingError():
            return _missing_error(outcome.traceback)
        case calls.EagerBackwardError():  # if the control raises too, the program is at fault
            reason = f"a backward pass could not be replayed in eager mode ({summary(outcome.traceback)})"
            return Judgement("inconclusive", reason, needs_control=True, may_be_ours=True)
        case calls.OtherError():
            return _other_error(outcome)
        case outcomes.Mismatch():
            return _mismatch(outcome)
        case outcomes.WrongInEager(discrepancy):
            reason = f"eager differs from the scenario's reference too: {discrepancy.detail}"
            return emulation.wrong_kernel(discrepancy, attempt) or Judgement("invalid", reason)
        case outcomes.BadKernel():
            return emulation.bad_kernel(outcome)
        case outcomes.Overflow(detail, direction):
            found = Signature(signature.CORRUPTION, "mismatch", "heap corruption", detail, "runtime", direction)
            return Judgement("fail", detail, found)
        case outcomes.Unfaithful(reason):
            return inconclusive(f"{reason}; this needs a real GPU")
    raise WorkerFault(f"a trial cannot end with {outcome!r}")


def _finished(attempt: Attempt, job: Job) -> Judgement:
    """The only way to a pass. It takes evidence that something was compiled, and then looked at."""
    if doubts := attempt.all(events.Doubted):
        return inconclusive(doubts[0].reason)
    if fell_back := tracing.why_it_fell_back(attempt):
        return inconclusive(fell_back)
    if job.role != "compared":
        return Judgement("pass")
    tallies = attempt.all(events.Tally)
    if not any(tally.calls for tally in tallies):
        return own_kernels.ended_well(attempt) or inconclusive(
            "nothing was compiled: no torch.compile function was called"
        )
    if not any(tally.graphs for tally in tallies):
        return inconclusive(f"nothing was compiled: {tracing.why_no_graph(attempt)}")
    need_not_compare = job.device.emulated or CaptureGraphs() in job.probes
    if need_not_compare and any(tally.compile_only for tally in tallies):
        return Judgement("pass")
    if gap := coverage.gap(attempt):
        return inconclusive(gap)
    return Judgement("pass")


def _compiled_error(outcome: outcomes.CompiledError, attempt: Attempt) -> Judgement:
    found = signature.of_error(error_in(outcome.traceback))
    building = attempt.decisive.last(events.BuildingKernel)
    direction = outcome.direction or (building and building.direction) or found.direction or "forward"
    # A backward pass also runs the program's uncompiled parts.
    shared = direction == "backward" and found.stage == "runtime"
    if isinstance(outcome, outcomes.UnreplayedError):
        found, shared = replace(found, stage=outcome.stage or found.stage), True
    return Judgement("fail", None, replace(found, direction=direction), outcome.traceback, needs_control=shared)


def _script_error(text: str, attempt: Attempt) -> Judgement:
    error = error_in(text)
    found = signature.of_error(error)
    met_compiler = found.in_compiler or any(frame.is_compiler for frame in error.frames)
    if attempt.last(events.Tally) or attempt.last(CodeRan) or met_compiler or attempt.decisive.eager.raised:
        return Judgement("fail", signature=found, traceback=text, needs_control=True)
    return Judgement("invalid", f"eager fails too: {summary(text)}", traceback=text)


def _missing_error(text: str) -> Judgement:
    found = signature.of_error(error_in(text))
    found = replace(
        found,
        id=signature.make_id("missing_error", found.exception, signature.normalise(found.message)),
        kind="missing_error",
        message=f"eager raises, compiled does not: {found.message}",
        stage="comparison",
        direction="forward",
        place="",
    )
    return Judgement("fail", signature=found, traceback=text, needs_control=True)


def _other_error(outcome: calls.OtherError) -> Judgement:
    found = signature.of_error(error_in(outcome.traceback))
    found = replace(
        found,
        id=signature.make_id("other_error", outcome.eager, found.id),
        exception="wrong exception type",
        message=f"{outcome.function} raises {outcome.compiled}, but {outcome.eager} in eager: {found.message}",
        direction="forward",
    )
    return Judgement("fail", signature=found, traceback=outcome.traceback, needs_control=True)


def _mismatch(outcome: outcomes.Mismatch) -> Judgement:
    part, nature, detail = outcome.discrepancy.part, outcome.discrepancy.nature, outcome.discrepancy.detail
    found = Signature(
        # Wrong values have no traceback, so the function's name keeps two such bugs apart.
        id=signature.make_id("mismatch", part, nature, outcome.function),
        kind="mismatch",
        exception=f"wrong {part}" if nature == "values" else f"wrong {part} {nature}",
        message=detail,
        stage="comparison",
        direction="backward" if part == "gradient" else "forward",
        place=outcome.function,
    )
    return Judgement("fail", detail, found)
