"""Turns attempts into a verdict: the reruns of a failure, and the compiler's own random numbers."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from compilecheck import stages
from compilecheck.protocol import calls, events, outcomes
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.locating import Located
from compilecheck.protocol.timing import Timed
from compilecheck.verdicts import limits, signature
from compilecheck.verdicts.control import Run, judged
from compilecheck.verdicts.culprits import Culprits
from compilecheck.verdicts.judge import judge
from compilecheck.verdicts.judgement import Judgement, inconclusive, summary
from compilecheck.verdicts.signature import Signature

_ATTEMPTS_WHEN_WAVERING = 5
# Which failures run again: "always", but for compile errors that have repeated; only "new" signatures; or "never".
Rerun = Literal["always", "new", "never"]


@dataclass
class Decision:
    judgement: Judgement
    attempt: Attempt  # the one that the judgement is about
    attempts: int = 1
    failed_attempts: int = 0
    warnings: list[str] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)
    timed: list[Timed] = field(default_factory=list)
    located: Located | None = None


def decide(
    job: Job,
    run: Run,
    confirmed: set[str],
    rerun: Rerun,
    culprits: Culprits | None = None,
    on_failure: Callable[[Signature], object] = lambda found: None,
) -> Decision:
    """`confirmed` holds the signatures that have repeated in this run, and gains any that does.

    With `culprits`, the rerun of a failure also looks for its culprit. `on_failure` is called before that rerun.
    """
    judgement, attempt = judged(job, run)
    decision = Decision(judgement, attempt, warnings=list(dict.fromkeys(w.text for w in attempt.all(events.Warned))))
    if judgement.status == "pass" and (drawn := attempt.last(events.DrewRandom)):
        # The comparison made Inductor use eager's random numbers, but the user's program does not.
        alone = len(attempt.all(events.Tally)) == 1  # ending one process early would strand the others
        enough = drawn.calls if alone else None
        native = replace(job, role="native_random", calls=enough or job.calls)
        own, own_attempt = judged(native, run)
        if own.status == "fail" and not own.needs_control:
            job, decision.judgement, decision.attempt = native, own, own_attempt
    suspect = rerun != "never" and _may_be_our_doing(judgement, attempt, confirmed)
    if suspect and judged(replace(job, role="native_random"), run)[0].status == "pass":
        decision.judgement = inconclusive(
            "it compiles as it is, but not with fallback_random=True, which comparing random numbers with eager's "
            f"needs ({summary(judgement.traceback)})"
        )
    if decision.judgement.status == "pass":
        decision.judgement, timing = limits.too_slow(job, attempt, run)
        decision.timed = timing.all(Timed)
        decision.warnings += [each.text for each in timing.all(events.Warned) if each.text not in decision.warnings]
    found = decision.judgement.signature
    if found is None:
        return decision
    decision.failed_attempts, decision.ranks = 1, _ranks_with(found.id, decision.attempt, job)
    if found.id in limits.BY_THE_CLOCK:  # noise is no steadier for having struck at another point too
        again = limits.too_slow(job, attempt, run)[0] if found.id == limits.SLOWDOWN else judged(job, run)[0]
        _confirm_time(decision, again)
        return decision
    settled = found.id in confirmed and (rerun == "new" or found.stage in stages.COMPILE_STAGES)
    if rerun == "never" or settled or found.kind == "timeout":
        return decision
    is_new, repeated = found.id not in confirmed, False
    if found.is_compile_error:
        confirmed.add(found.id)  # a trial that meets this error in the meantime has repeated it
    on_failure(found)
    try:
        repeated = _confirm(decision, job, run, is_new, culprits)
    finally:
        if repeated:
            confirmed.add(found.id)
        elif is_new:
            confirmed.discard(found.id)
    return decision


def _may_be_our_doing(judgement: Judgement, attempt: Attempt, confirmed: set[str]) -> bool:
    """Whether a compile failed after the comparison had changed how random numbers are compiled."""
    found = judgement.signature
    is_new_error = found and found.kind == "exception" and found.id not in confirmed
    return bool(is_new_error and (attempt.last(events.DrewRandom) or attempt.last(events.Ranked)))


def _confirm(decision: Decision, job: Job, run: Run, is_new: bool, culprits: Culprits | None) -> bool:
    """Whether the failure repeats."""
    found = decision.judgement.signature
    assert found
    if wrong := decision.attempt.last(calls.WrongCall):
        job = replace(job, suspect_call=wrong.number)
    searching = culprits and culprits.asking(job, found, decision.attempt, is_new)

    def rerun_once() -> Judgement:
        nonlocal searching
        asked, searching = searching, None
        judgement, attempt = judged(asked or job, run)
        if asked and culprits and _name(judgement) == found.id:
            decision.located = culprits.learn(found, attempt)
        elif asked and judgement.traceback:  # another error may come from the search, and so must not count
            return rerun_once()
        return judgement

    if isinstance(decision.attempt.outcome, outcomes.Overflow):
        if searching:
            rerun_once()
        # A damaged heap can hang too, and the verdict does not depend on this run.
        unguarded = replace(job, guard_zones=False, timeout=min(job.timeout, 5 + 3 * decision.attempt.seconds))
        _describe_overflow(decision, judge(run(unguarded), unguarded))
        return True
    _repeat(decision, rerun_once)
    if _name(decision.judgement) != found.id:
        decision.located = None
    return decision.attempts == decision.failed_attempts == 2


def _ranks_with(wanted: str, attempt: Attempt, job: Job) -> list[int]:
    """One failure that several ranks see is still one."""
    troubled = (
        (each.rank, replace(attempt, processes=[attempt.main, each])) for each in attempt.processes if each.went_wrong
    )
    return sorted({rank for rank, alone in troubled if rank is not None and _name(judge(alone, job)) == wanted})


def _repeat(decision: Decision, attempt: Callable[[], Judgement]) -> None:
    seen = [decision.judgement, attempt()]
    if _name(seen[0]) != _name(seen[1]) and not seen[1].transient:
        seen += [attempt() for _ in range(_ATTEMPTS_WHEN_WAVERING - 2)]
    failures = [each for each in seen if each.signature]
    decision.attempts = len(failures) + sum(each.status == "pass" for each in seen)
    decision.failed_attempts = len(failures)
    names = Counter(map(_name, failures))
    # Corruption explains the other symptoms; otherwise the commonest stands for them all.
    chosen = signature.CORRUPTION if signature.CORRUPTION in names else names.most_common(1)[0][0]
    decision.judgement = next(each for each in failures if _name(each) == chosen)
    if len(names) > 1:
        symptoms = ", ".join(dict.fromkeys(each.signature.exception for each in failures if each.signature))
        decision.warnings.append(f"the symptom wavers from run to run ({symptoms}), as it does with heap corruption")
    if any(each.status == "pass" for each in seen):
        decision.judgement = replace(decision.judgement, status="flaky")
    elif len(failures) == 1 and decision.judgement.needs_control:
        decision.judgement = inconclusive(f"the program fails now and then by itself ({seen[1].reason})")
    elif len(failures) == 1:
        # A rerun that never reached the failing call says nothing for or against it.
        decision.warnings.append(f"the failure was seen once, and no rerun got as far ({seen[1].reason})")


def _confirm_time(decision: Decision, again: Judgement) -> None:
    """A time that is beyond its limit only now and then is noise, and no flaky failure."""
    decision.attempts = 2
    if _name(again) == _name(decision.judgement):
        decision.failed_attempts = 2
    else:
        reason = f"one run was beyond the limit, but a second did not confirm it ({decision.judgement.reason})"
        decision.judgement = inconclusive(reason, transient=True)


def _name(judgement: Judgement) -> str:
    return judgement.signature.id if judgement.signature else judgement.status


def _describe_overflow(decision: Decision, unguarded: Judgement) -> None:
    """The guard zone has settled the verdict. Add what the user would see without it."""
    found, symptom = decision.judgement.signature, unguarded.signature
    assert found
    decision.attempts, decision.failed_attempts = 2, 2 if symptom else 1
    if symptom and symptom.kind == "signal":
        found = replace(found, kind="signal", exception=symptom.exception, message=f"heap corruption: {found.message}")
        decision.judgement = replace(decision.judgement, signature=found, traceback=unguarded.traceback)
    decision.warnings.append(
        "heap corruption: run plainly, the symptom wavers between an abort, a hang, wrong values and none; "
        "this verdict comes from guard zones behind the buffers"
    )
