"""Runs a failure again: to see that it repeats, that it is not our own doing, and where it lies."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from compilecheck.protocol import calls, outcomes
from compilecheck.protocol.faults import Blame, FindFault
from compilecheck.protocol.jobs import Job
from compilecheck.trial import choices
from compilecheck.trial.control import Run, attempted, judged
from compilecheck.verdicts import signature
from compilecheck.verdicts.culprits import Culprits
from compilecheck.verdicts.judge import judge
from compilecheck.verdicts.judgement import Judgement

_ATTEMPTS_WHEN_WAVERING = 5


def confirm(job: Job, failed: Judgement, run: Run, culprits: Culprits | None, is_new: bool) -> tuple[Judgement, bool]:
    """The judgement of all attempts together, and whether the failure repeated at once."""
    found = failed.signature
    assert found
    if wrong := failed.attempt.last(calls.WrongCall):
        job = replace(job, suspect_call=wrong.number)
    again = least_disturbed(failed, job)
    if culprits:
        again = replace(again, probes=(*again.probes, FindFault()))
    search = culprits.asking(again, found, failed.attempt, is_new) if culprits else None

    def rerun(asked: Job = again) -> Judgement:
        # If the first attempt needed no control, its own replay has shown that eager mode works.
        judgement = attempted(asked, run)
        return judgement if judgement.name == found.id and not failed.needs_control else judged(asked, run, judgement)

    second = rerun(search) if search else None
    if second and culprits and second.name == found.id:
        failed = replace(failed, located=culprits.learn(found, second.attempt))
    elif second and second.traceback:  # another error may come from the search, and so must not count
        second = None
    if isinstance(failed.attempt.outcome, outcomes.Overflow):
        return _with_plain_symptom(job, failed, run), True
    seen = [failed, second or rerun()]
    if seen[1].name == found.id:
        blame = failed.blame or seen[1].attempt.last(Blame)
        seen[0] = replace(failed, blame=blame, choices=choices.made_in(seen[1].attempt, job))
    if seen[1].name != found.id and not seen[1].transient:
        seen += [rerun() for _ in range(_ATTEMPTS_WHEN_WAVERING - 2)]
    if again.role == "watched" and all(each.status == "pass" for each in seen[1:]):
        return _never_when_watched(failed, lambda: rerun(job), len(seen)), False
    return _together(seen), len(seen) == 2 and seen[1].name == found.id


def least_disturbed(failed: Judgement, job: Job) -> Job:
    """The job that shows this failure with the least of our own work. An error or a crash needs no comparing.

    A simulated GPU learns from the eager run where a call's tensors are, so it always needs that.
    """
    assert failed.signature
    is_about_eager = isinstance(failed.attempt.outcome, calls.OtherError)
    shows = failed.signature.kind in ("exception", "signal") and not is_about_eager and not job.device.emulated
    return replace(job, role="watched") if shows else job


def _never_when_watched(failed: Judgement, compare_again: Callable[[], Judgement], attempts: int) -> Judgement:
    assert failed.signature
    what = f"{failed.signature.exception}: {failed.signature.message}"
    is_ours = compare_again().name == failed.name
    how_often = "only while it is being compared" if is_ours else f"once in {attempts + 1} runs, while it was compared"
    reason = f"the program failed {how_often}, and never when it was only watched ({what})"
    return Judgement("inconclusive", reason, may_be_ours=is_ours, attempt=failed.attempt, attempts=attempts + 1)


def _together(seen: list[Judgement]) -> Judgement:
    first, failures = seen[0], [each for each in seen if each.signature]
    passes, names = sum(each.status == "pass" for each in seen), Counter(each.name for each in failures)
    # Corruption explains the other symptoms; otherwise the commonest stands for them all.
    name = signature.CORRUPTION if signature.CORRUPTION in names else names.most_common(1)[0][0]
    chosen = next(each for each in failures if each.name == name)
    warnings = list(first.warnings)
    if len(names) > 1:
        symptoms = ", ".join(dict.fromkeys(each.signature.exception for each in failures if each.signature))
        warnings.append(f"the symptom wavers from run to run ({symptoms}), as it does with heap corruption")
    if passes:
        chosen = replace(chosen, status="flaky")
    elif len(failures) == 1 and chosen.needs_control:
        chosen = Judgement("inconclusive", f"the program fails now and then by itself ({seen[1].reason})")
    elif len(failures) == 1:  # a rerun that never reached the failing call says nothing for or against it
        warnings.append(f"the failure was seen once, and no rerun got as far ({seen[1].reason})")
    chosen = replace(chosen, attempts=len(failures) + passes, failed_attempts=len(failures))
    return replace(chosen, attempt=first.attempt, ranks=first.ranks, warnings=warnings)


def _with_plain_symptom(job: Job, failed: Judgement, run: Run) -> Judgement:
    """A guard zone has settled the verdict. This adds what the user would see without it."""
    # A damaged heap can hang too, and the verdict does not depend on this run.
    unguarded = replace(job, guard_zones=False, timeout=min(job.timeout, 5 + 3 * failed.attempt.seconds))
    plain = judge(run(unguarded), unguarded)
    found, symptom = failed.signature, plain.signature
    assert found
    if symptom and symptom.kind == "signal":
        found = replace(found, kind="signal", exception=symptom.exception, message=f"heap corruption: {found.message}")
        failed = replace(failed, signature=found, traceback=plain.traceback)
    warning = (
        "heap corruption: run plainly, the symptom wavers between an abort, a hang, wrong values and none; "
        "this verdict comes from guard zones behind the buffers"
    )
    return replace(failed, attempts=2, failed_attempts=2 if symptom else 1, warnings=[*failed.warnings, warning])
