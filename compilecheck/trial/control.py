"""Judges an attempt. A failure that the program might have by itself is held against a run with no compiler."""

from collections.abc import Callable
from dataclasses import replace

from compilecheck.protocol import calls, events, outcomes
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.jobs import Job
from compilecheck.verdicts import commands, explanation
from compilecheck.verdicts.culprits import before_the_search
from compilecheck.verdicts.judge import judge
from compilecheck.verdicts.judgement import Judgement, error_in, inconclusive, summary

Run = Callable[[Job], Attempt]
_AOT_ENTRY = "torch/_functorch/aot_autograd.py"


def attempted(job: Job, run: Run) -> Judgement:
    """One attempt, as it stands by itself."""
    attempt = commands.with_its_error(before_the_search(run(job)))
    warnings = list(dict.fromkeys(each.text for each in attempt.all(events.Warned)))
    return replace(judge(attempt, job), attempt=attempt, warnings=warnings)


def judged(job: Job, run: Run, judgement: Judgement | None = None) -> Judgement:
    """With its control, if it needs one. The attempt is made now, unless its `judgement` is given."""
    judgement = judgement or attempted(job, run)
    if not judgement.needs_control:
        return judgement
    controlled = _against_control(judgement, judgement.attempt, job, run)
    return replace(controlled, attempt=judgement.attempt, warnings=judgement.warnings)


def _against_control(judgement: Judgement, attempt: Attempt, job: Job, run: Run) -> Judgement:
    eager_job = replace(job, role="eager_only")
    control = commands.with_its_error(run(eager_job))
    eager = judge(control, eager_job)
    died_instead = attempt.outcome is None and attempt.decisive.eager.raised
    error_went_missing = isinstance(attempt.outcome, outcomes.MissingError) or died_instead
    raises_the_same = eager.signature and eager.signature.message in judgement.traceback
    if error_went_missing and (control.decisive.eager.raised or raises_the_same):
        return judgement
    if isinstance(attempt.outcome, calls.OtherError) and control.decisive.eager.raised and eager.status == "pass":
        return judgement  # the program catches eager's error
    if error_went_missing or (attempt.decisive.eager.raised and eager.status == "pass"):
        reason = f"a call could not be replayed in eager mode ({summary(judgement.traceback)})"
        return inconclusive(reason, may_be_ours=True)
    raised_in_eager = any(each.raised for each in control.all(events.EagerRan))
    if isinstance(attempt.outcome, outcomes.UnreplayedError) and raised_in_eager and eager.status == "pass":
        return inconclusive(
            f"a call raises in eager mode too, and the program catches it ({summary(judgement.traceback)})"
        )
    compiles_anyway = eager.signature and eager.signature.is_compile_error and eager.name == judgement.name
    if compiles_anyway and isinstance(attempt.outcome, outcomes.ScriptError) and not control.decisive.eager.raised:
        return judgement  # the program calls Inductor itself, so that no control can do without it
    if eager.blame:  # the program's own kernels fail
        return eager
    if eager.signature and any(frame.module == _AOT_ENTRY for frame in error_in(eager.traceback).frames):
        why = "the program calls AOTAutograd itself, so it cannot be run with the compiler off"
        return inconclusive(f"{why} ({summary(eager.traceback)})")
    if eager.status != "pass":
        return Judgement("invalid", f"eager fails too: {summary(eager.traceback)}") if eager.signature else eager
    if not isinstance(attempt.outcome, outcomes.ScriptError):
        return judgement
    assert judgement.signature
    own_check = judgement.signature.exception in ("AssertionError", "SystemExit") and not judgement.signature.place
    if own_check and (attempt.last(events.Inexact) or job.device.emulated):
        return inconclusive(
            "the script's own check fails, but compiled results differ from eager's only by rounding or ties "
            f"({summary(judgement.traceback)})",
            may_be_ours=attempted(replace(job, role="watched"), run).status == "pass",
        )
    reason = "the script fails after a compiled call, and runs to its end in eager mode"
    return replace(judgement, reason=reason, signature=explanation.blame_layout(judgement.signature, attempt))
