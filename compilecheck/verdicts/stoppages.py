"""Judges an attempt that never said how it ended: it died, or it ran out of time."""

from dataclasses import replace

from compilecheck import stages
from compilecheck.frames import user_frame
from compilecheck.logs import parse
from compilecheck.protocol import events
from compilecheck.protocol.attempt import Attempt, Process
from compilecheck.protocol.coverage import CodeRan
from compilecheck.protocol.jobs import Job
from compilecheck.verdicts import signature
from compilecheck.verdicts.judgement import Judgement, inconclusive
from compilecheck.verdicts.machine_faults import OUT_OF_MEMORY
from compilecheck.verdicts.signature import Signature

_CRASHES = ("SIGSEGV", "SIGABRT", "SIGFPE", "SIGBUS", "SIGILL", "SIGTRAP")


def death(attempt: Attempt, job: Job) -> Judgement:
    process = attempt.decisive
    name, phase = process.signal, process.activity.phase
    if name is None:
        return inconclusive(f"the target exited early, with code {attempt.exit_code}")
    if name not in _CRASHES:
        hint = ", as when memory runs out" if name == "SIGKILL" else ""
        return inconclusive(f"the process was ended by {name}{hint}", transient=True, may_be_ours=bool(hint))
    if not attempt.last(events.Started):
        return inconclusive(f"importing torch crashed with {name}; run compilecheck doctor", transient=True)
    if "bad_alloc" in attempt.output[-500:]:
        return inconclusive(OUT_OF_MEMORY, transient=True)
    found = signature.of_signal(name, parse.dumped_frames(process.stack), attempt.output[-2000:])
    if process.eager.raised and phase == "compiled":
        found = replace(found, message=f"{found.message}, where eager raises an error that the program can catch")
        return Judgement("fail", signature=found, traceback=process.stack, needs_control=True)
    if phase in ("eager", "compare") and job.role != "eager_only" and found.id != signature.CORRUPTION:
        reason = f"{name} in an eager run of ours, although the program works in eager mode"
        return Judgement("inconclusive", reason, needs_control=True, may_be_ours=True)
    has_compiled = process.tally.calls or process.last(CodeRan)
    if process.eager.raised or job.role == "eager_only" or (phase != "compiled" and not has_compiled):
        return Judgement("invalid", f"eager fails too: {found.message}", traceback=process.stack)
    return Judgement("fail", signature=found, traceback=process.stack, needs_control=phase != "compiled")


def timeout(attempt: Attempt, job: Job) -> Judgement:
    limit = job.timeout
    process = next((each for each in attempt.processes if _has_hung(each, limit)), None)
    if process is None:
        missing = "progress for" if job.timeout_restarts else "end within"
        is_in_replay = any(
            each.activity.phase in ("eager", "compare") and each.phase_seconds >= limit / 2
            for each in attempt.processes
        )
        reason = f"no {missing} {limit:g} s, but the compiler did not hang; raise --timeout"
        return inconclusive(reason, may_be_ours=is_in_replay)
    frames = parse.dumped_frames(process.stack)
    most = max(process.spent, key=lambda each: each.seconds)
    stage = most.stage if most.stage != "runtime" else stages.stage_of(frames)
    # The stage that a blow-up has reached depends on the size and the machine, so the id leaves it out.
    what = "run" if stage == "runtime" else "compile"
    found = Signature(
        signature.make_id("timeout", what),
        "timeout",
        f"{what} timeout",
        f"not finished after {limit:g} s",
        stage,
        most.direction,
        user_frame=user_frame(frames),
    )
    return Judgement("fail", signature=found, traceback=process.stack, needs_control=what == "run")


def _has_hung(process: Process, limit: float) -> bool:
    """A long program that happens to be in a compiled call when time runs out has not hung."""
    phase = process.activity.phase
    in_compiled_code = phase == "compiled" or (phase == "backward" and process.tally.calls > 0)
    compiling = sum(each.seconds for each in process.spent if each.stage != "runtime")
    # Several compiles that each came to an end may have run out of time only because comparing took the rest.
    return in_compiled_code and (process.phase_seconds >= limit / 2 or compiling >= 0.8 * limit)
