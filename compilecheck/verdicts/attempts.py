"""Turns attempts into a verdict: reruns, the eager control, and the compiler's own random numbers."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from compilecheck.running.connection import Facts, Job
from compilecheck.verdicts import signature, stages
from compilecheck.verdicts.judge import Judgement, judge, summary

_ATTEMPTS_WHEN_WAVERING = 5


@dataclass
class Outcome:
    judgement: Judgement
    facts: Facts
    attempts: int = 1
    failed_attempts: int = 0
    warnings: list[str] = field(default_factory=list)


def decide(job: Job, run: Callable[[Job], Facts], steady: set[str], rerun: bool) -> Outcome:
    """`steady` holds the compile errors that have repeated in this run; those need no more reruns."""
    judgement, facts = _attempt(job, run)
    outcome = Outcome(judgement, facts, warnings=list(dict.fromkeys(facts.get("warnings", []))))
    if judgement.status == "pass" and facts.get("random"):
        # The comparison made Inductor use eager's random numbers, but the user's program does not.
        native = job | {"native_random": True}
        own, own_facts = _attempt(native, run)
        if own.status == "fail" and not own.needs_control:
            job, outcome.judgement, outcome.facts = native, own, own_facts
    found = outcome.judgement.signature
    if found is None:
        return outcome
    outcome.failed_attempts = 1
    if outcome.facts.get("outcome") == "overflow":
        if rerun:
            # A damaged heap can hang too, and the verdict does not depend on this run.
            unguarded = job | {"guard_zones": False, "timeout": min(job["timeout"], 5 + 3 * outcome.facts["seconds"])}
            _describe_overflow(outcome, judge(run(unguarded), unguarded))
    elif rerun and found.kind != "timeout" and found.id not in steady:
        _repeat(outcome, lambda: _attempt(job, run)[0])
        if outcome.attempts == outcome.failed_attempts == 2 and found.stage in stages.COMPILE_STAGES:
            steady.add(found.id)
    return outcome


def _attempt(job: Job, run: Callable[[Job], Facts]) -> tuple[Judgement, Facts]:
    facts = run(job)
    judgement = judge(facts, job)
    if facts.get("outcome") == "worker_lost":  # say, the kernel killed the warm parent
        facts = run(job)
        judgement = judge(facts, job)
    if judgement.needs_control:
        judgement = _against_control(judgement, facts, job, run)
    return judgement, facts


def _against_control(judgement: Judgement, facts: Facts, job: Job, run: Callable[[Job], Facts]) -> Judgement:
    """Run the whole program with no compiler in it."""
    eager_job = job | {"eager_only": True}
    eager_facts = run(eager_job)
    eager = judge(eager_facts, eager_job)
    if facts.get("outcome") == "missing_error" and eager_facts.get("eager_raised"):
        return judgement
    if facts.get("outcome") == "missing_error" or (facts.get("eager_raised") and eager.status == "pass"):
        return Judgement("inconclusive", f"a call could not be replayed in eager mode ({summary(judgement.traceback)})")
    if eager.status == "inconclusive":
        return eager
    if eager.status != "pass":
        found = eager.signature
        return eager if found is None else Judgement("invalid", f"eager fails too: {summary(eager.traceback)}")
    if facts.get("outcome") != "script_error":
        return judgement
    assert judgement.signature
    own_check = judgement.signature.exception in ("AssertionError", "SystemExit") and not judgement.signature.place
    if own_check and (facts.get("inexact") or job["device"] == "profile"):
        return Judgement(
            "inconclusive",
            "the script's own check fails, but compiled results differ from eager's only by rounding or ties "
            f"({summary(judgement.traceback)})",
        )
    return replace(judgement, reason="the script fails after a compiled call, and runs to its end in eager mode")


def _repeat(outcome: Outcome, attempt: Callable[[], Judgement]) -> None:
    seen = [outcome.judgement, attempt()]
    if _name(seen[0]) != _name(seen[1]):
        seen += [attempt() for _ in range(_ATTEMPTS_WHEN_WAVERING - 2)]
    failures = [each for each in seen if each.signature]
    outcome.attempts, outcome.failed_attempts = len(seen), len(failures)
    names = Counter(map(_name, failures))
    # Corruption explains the other symptoms; otherwise the commonest stands for them all.
    chosen = signature.CORRUPTION if signature.CORRUPTION in names else names.most_common(1)[0][0]
    outcome.judgement = next(each for each in failures if _name(each) == chosen)
    if len(names) > 1:
        symptoms = ", ".join(dict.fromkeys(each.signature.exception for each in failures if each.signature))
        outcome.warnings.append(f"the symptom wavers from run to run ({symptoms}), as it does with heap corruption")
    if len(failures) < len(seen) and any(each.status in ("pass", "invalid") for each in seen):
        outcome.judgement = replace(outcome.judgement, status="flaky")


def _name(judgement: Judgement) -> str:
    return judgement.signature.id if judgement.signature else judgement.status


def _describe_overflow(outcome: Outcome, unguarded: Judgement) -> None:
    """The guard zone has settled the verdict. Add what the user would see without it."""
    found, symptom = outcome.judgement.signature, unguarded.signature
    assert found
    outcome.attempts, outcome.failed_attempts = 2, 2 if symptom else 1
    if symptom and symptom.kind == "signal":
        found = replace(found, kind="signal", exception=symptom.exception, message=f"heap corruption: {found.message}")
        outcome.judgement = replace(outcome.judgement, signature=found, traceback=unguarded.traceback)
    outcome.warnings.append(
        "heap corruption: run plainly, the symptom wavers between an abort, a hang, wrong values and none; "
        "this verdict comes from guard zones behind the buffers"
    )
