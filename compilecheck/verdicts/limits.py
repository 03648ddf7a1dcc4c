"""Holds an attempt against the user's limits on graph breaks, recompiles, compile time and slowdown."""

import statistics
from collections.abc import Callable
from dataclasses import replace

from compilecheck.frames import Frame
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.events import RanBackward
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.limits import Limits
from compilecheck.protocol.outcomes import Finished, Raised, UserLine
from compilecheck.protocol.probes import CaptureGraphs, KeepArtifacts
from compilecheck.protocol.timing import NotTimed, TimeCalls, Timed
from compilecheck.protocol.tracing import GraphBroke, Recompiled
from compilecheck.report.performance import Timing
from compilecheck.report.record import Line
from compilecheck.verdicts import signature, tracing
from compilecheck.verdicts.judgement import Judgement, inconclusive, summary
from compilecheck.verdicts.signature import Signature

# A signature names only the limit. The count, the line and torch's wording all change with the size, with the
# release and in a reduced script, and a search has to know the failure through all of that.
GRAPH_BREAKS, RECOMPILES, COMPILE_SECONDS, SLOWDOWN = (signature.make_id("limit", name) for name in vars(Limits()))
BY_THE_CLOCK = (COMPILE_SECONDS, SLOWDOWN)


def _beyond(name: str, title: str, stage: str, message: str, line: UserLine | None = None) -> Judgement:
    frame = Frame(**vars(line)) if line else None
    return Judgement("fail", message, Signature(name, "limit", title, message, stage, user_frame=frame))


def too_many(attempt: Attempt, limits: Limits) -> Judgement | None:
    if (most := limits.max_graph_breaks) is not None and (count := tracing.count_breaks(attempt)) > most:
        first = attempt.all(GraphBroke)[0]
        said = f"{count}, and the limit is {most}"
        return _beyond(GRAPH_BREAKS, "too many graph breaks", "dynamo", said, first.site.user)
    if (most := limits.max_recompiles) is not None and (count := tracing.count_recompiles(attempt)) > most:
        last = attempt.all(Recompiled)[-1]
        return _beyond(RECOMPILES, "too many recompiles", "dynamo", f"{count}, and the limit is {most}", last.site.user)
    return None


def too_long(attempt: Attempt, job: Job) -> Judgement | None:
    most = job.limits.max_compile_seconds
    if most is None or (seconds := tracing.compile_seconds(attempt)) <= most:
        return None
    took = f"more than {seconds:.3g} s" if attempt.stopped == "timeout" else f"{seconds:.3g} s"
    return _beyond(COMPILE_SECONDS, "slow compile", "compile", f"it took {took}, and the limit is {most:g} s")


def too_slow(job: Job, compared: Attempt, run: Callable[[Job], Attempt]) -> tuple[Judgement, Attempt]:
    """For a job whose values were right: one more attempt, which only times. It is returned with its judgement."""
    most = job.limits.max_slowdown
    if most is None or CaptureGraphs() in job.probes or KeepArtifacts() in job.probes:
        return Judgement("pass"), Attempt()
    if job.device.emulated:
        return inconclusive("a GPU profile gives no run times, so --max-slowdown needs a real GPU"), Attempt()
    if job.names_cuda and not job.device.takes_gpu:
        return inconclusive("the program is written for a GPU, so its run times on the CPU mean nothing"), Attempt()
    # The program goes no further than it did when it was compared. Several processes have to end by themselves.
    calls = [process.tally.calls for process in compared.processes if process.tally.calls]
    timing = TimeCalls(bool(compared.last(RanBackward)), calls[0] if len(calls) == 1 else None)
    attempt = run(replace(job, role="watched", probes=[*job.probes, timing], guard_zones=False))
    return _judge_times(attempt, most), attempt


def _judge_times(attempt: Attempt, most: float) -> Judgement:
    timed = attempt.all(Timed)
    if slow := [each for each in timed if each.interval[0] > most]:
        worst = max(slow, key=lambda each: each.ratio)
        said = f"{_ratio(worst)}, and the limit is {most:g}"
        return _beyond(SLOWDOWN, "slower than eager", "runtime", said, worst.caller)
    if problem := attempt.last(NotTimed):
        return inconclusive(problem.reason)
    if attempt.stopped == "timeout":
        return inconclusive("the timing did not finish; raise --timeout", transient=True)
    if not (timed and isinstance(attempt.outcome, Finished)):
        why = f" ({summary(attempt.outcome.traceback)})" if isinstance(attempt.outcome, Raised) else ""
        return inconclusive(f"the run that times the program {'ended early' if timed else 'timed no call'}{why}", True)
    if unsure := next((each for each in timed if each.interval[1] > most), None):
        return inconclusive(f"{_ratio(unsure)}, which may lie on either side of the limit of {most:g}", transient=True)
    return Judgement("pass")


def _ratio(timed: Timed) -> str:
    low, high = timed.interval
    return f"{timed.function} takes {timed.ratio:.2f} times as long as in eager mode ({low:.2f} to {high:.2f})"


def timing_of(timed: Timed) -> Timing:
    low, high = timed.interval
    return Timing(
        function=timed.function,
        inputs=timed.inputs,
        user_line=Line.of(timed.caller),
        backward=timed.backward,
        ratio=round(timed.ratio, 4),
        low=round(low, 4),
        high=round(high, 4),
        rounds=len(timed.eager),
        eager_seconds=statistics.median(timed.eager),
        compiled_seconds=statistics.median(timed.compiled),
        eager_peak_bytes=timed.eager_bytes,
        compiled_peak_bytes=timed.compiled_bytes,
        kernels=dict(timed.kernels),
    )
