"""Starts a program that has passed once more, on the caches that it has filled, as its next run will be."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace

from compilecheck import folders, stages
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.caches import KeepCaches, LastCompile, RandomKernels
from compilecheck.protocol.events import RanBackward, Started
from compilecheck.protocol.faults import Blame
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.limits import Limits
from compilecheck.report.performance import SecondStart
from compilecheck.trial import caches, confirming
from compilecheck.trial.control import Run, attempted, judged
from compilecheck.trial.purpose import Purpose
from compilecheck.verdicts import cache_misses, tracing
from compilecheck.verdicts.judgement import Judgement, inconclusive

_FREE_SECONDS, _SHARE = 3.0, 0.05  # what it may add to a check: either of these
_OVERRUN = 2  # times that, and it is stopped
_CACHED = set(stages.COMPILE_STAGES) - {"dynamo"}
_ROUNDS_FOR_OWN_ERROR = 5  # a program that fails at random gets through them all less than once in 1,000 checks
_UNSTEADY = "the program does not run the same way each time"
_CAUSE = (
    "It happens on a second start, which loads the code that the first one cached. With empty caches the program "
    "passes. Set TORCHINDUCTOR_FORCE_DISABLE_CACHES=1, or give each start an empty TORCHINDUCTOR_CACHE_DIR."
)


@contextlib.contextmanager
def new_folder() -> Iterator[str]:
    folder = folders.for_this_run("starts")
    try:
        yield str(folders.for_compilers(folder))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def keeping(job: Job, purpose: Purpose) -> Iterator[tuple[Job, KeepCaches | None]]:
    """The job as every attempt has it, and the probe with which the first one keeps its caches."""
    if given := next((probe for probe in job.probes if isinstance(probe, KeepCaches)), None):
        yield replace(job, probes=tuple(probe for probe in job.probes if probe is not given), warm_caches=()), given
    elif purpose is Purpose.CHECK and not (job.device.emulated or job.sealed or job.users_keys):
        with new_folder() as folder:
            yield job, KeepCaches(folder, only_copies=True)
    else:
        yield job, None


def calls_to_last_compile(first: Attempt) -> int | None:
    """None if several processes compile, since those have to end by themselves."""
    compiles = first.all(LastCompile)
    return compiles[0].call if len(compiles) == 1 else None


def judge(job: Job, keep: KeepCaches, passed: Judgement, run: Run) -> Judgement:
    """A failure that has no blame has nothing to do with the caches, and is not confirmed yet."""
    first = passed.attempt
    is_wanted = job.every_call or keep.is_timed  # at any cost
    has_cached = any(files for _, _, files in os.walk(keep.folder))
    # A start on the user's caches has been a second start already.
    if not (first.last(LastCompile) and has_cached) or job.writes.are_real or caches.were_used(job, passed):
        return passed
    cold = replace(job, warm_caches=(), users_keys=bool(job.warm_caches), limits=Limits(), is_quiet=True)
    cold = replace(cold, calls=calls_to_last_compile(first) or job.calls, may_train=bool(first.last(RanBackward)))
    if first.last(RandomKernels) and not is_wanted:  # comparing would take long, and come to nothing
        cold = replace(cold, role="watched")
    warm = replace(cold, probes=(*job.probes, replace(keep, only_copies=False)))
    allowed = max(_FREE_SECONDS, _SHARE * first.seconds)
    if not is_wanted and _expected_seconds(first) > allowed:
        return _unchecked(passed, "it would slow the check down (--every-call makes one)")
    second = attempted(warm if is_wanted else replace(warm, timeout=_OVERRUN * allowed, timeout_restarts=False), run)
    if second.attempt.stopped == "timeout":
        return _unchecked(passed, "it took too long")
    second = judged(warm, run, second)
    if second.status == "invalid":
        return _unchecked(passed, _UNSTEADY)
    seconds = round(tracing.compile_seconds(second.attempt), 3)
    record = SecondStart(compile_seconds=seconds, misses=cache_misses.between(first, second.attempt))
    passed = replace(passed, second_start=record)
    if second.signature:
        return _against_empty(passed, second, cold, warm, run)
    if warm.role == "watched":
        return _unchecked(passed, "cached kernels that draw random numbers cannot be held against eager mode")
    return passed if second.status == "pass" else _unchecked(passed, str(second.reason))


def _expected_seconds(first: Attempt) -> float:
    """The time up to the end of the last compile, without the work that the caches spare."""
    started, compiles = first.last(Started), first.all(LastCompile)
    until = compiles[0].until if len(compiles) == 1 else None
    spared = max(sum(each.seconds for each in process.spent if each.stage in _CACHED) for process in first.processes)
    return (until - started.since if until and started else first.seconds) - spared


def _against_empty(passed: Judgement, second: Judgement, cold: Job, warm: Job, run: Run) -> Judgement:
    """The caches are blamed only if starts without and with them pass and fail by turns."""
    assert second.signature
    # No eager replay stands against an error in the program's own code, or against a crash.
    may_be_own = second.needs_control or second.signature.kind == "signal"
    rounds = _ROUNDS_FOR_OWN_ERROR if may_be_own else 1
    for _ in range(rounds):
        control = judged(cold, run)
        if control.name == second.name and not may_be_own:
            return control
        if control.status != "pass":
            return _unchecked(passed, _UNSTEADY)
        if attempted(confirming.least_disturbed(second, warm), run).name == second.name:
            continue
        if may_be_own:
            return _unchecked(passed, _UNSTEADY)
        what = f"{second.signature.exception}: {second.signature.message}"
        return replace(inconclusive(f"one of four starts failed ({what})", transient=True), attempt=passed.attempt)
    failed = replace(second, attempts=rounds + 1, failed_attempts=rounds + 1, warnings=passed.warnings)
    return replace(failed, blame=Blame("cache", _CAUSE), second_start=passed.second_start)


def _unchecked(passed: Judgement, why: str) -> Judgement:
    return replace(passed, second_start=(passed.second_start or SecondStart()).model_copy(update={"unchecked": why}))
