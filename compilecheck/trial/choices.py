"""Runs a failing program again without the settings and modes that it chose, to see whether it needs one."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.calls import WrongCall
from compilecheck.protocol.events import CompiledWith
from compilecheck.protocol.faults import Blame, Chose, FindFault
from compilecheck.protocol.jobs import Job
from compilecheck.trial.control import Run, attempted
from compilecheck.verdicts.judgement import Judgement

_COMPILE_OPTIONS = "the mode or the options of torch.compile"
_BEFORE_INDUCTOR = ("dynamo", "aot_autograd", "decomposition", "partitioner", "runtime", "comparison")
# Settings that give up a guarantee, or put the program's code in Inductor.
_AT_OWN_RISK = re.compile(r"(?i)unsafe|custom")
_SHOWN = 4


def made_in(attempt: Attempt, job: Job) -> list[Chose]:
    """The first of each name, since a later one may only set it back."""
    chosen: dict[str, Chose] = {}
    for choice in attempt.all(Chose):
        chosen.setdefault(choice.name, choice)
    given = compiled.options if (compiled := attempt.last(CompiledWith)) and not job.overrides.mode else {}
    for name in ("mode", "options"):
        if given.get(name) not in (None, "default", {}):
            chosen[_COMPILE_OPTIONS] = Chose(_COMPILE_OPTIONS, f"{name}={given[name]!r} in torch.compile")
    return list(chosen.values())


def blame(job: Job, failed: Judgement, run: Run) -> Blame | None:
    """It takes one attempt, and a few more only if that one passes."""
    needed = list(failed.choices)
    if not needed or not _passes_without(needed, job, failed, run):
        return None
    while len(needed) > 1:
        middle = len(needed) // 2
        halves = needed[middle:], needed[:middle]  # a later setting often refines an earlier one
        if not (enough := next((half for half in halves if _passes_without(half, job, failed, run)), None)):
            break
        needed = enough
    named = ", ".join(map(_described, needed[:_SHOWN]))
    if len(needed) > _SHOWN:
        named += " and more"
    cause = f"The failure needs {named}, which the program chose, and goes away without it. {_advice(needed)}"
    if _is_inside_inductor(failed) and not any(_AT_OWN_RISK.search(each.shown) for each in needed):
        return Blame(None, cause)  # whatever the settings, Inductor owes its graph right kernels
    return Blame("program", cause, chosen_at=None if needed[1:] else needed[0].line)


def _passes_without(choices: Sequence[Chose], job: Job, failed: Judgement, run: Run) -> bool:
    names, process = [each.name for each in choices], failed.attempt.decisive
    wrong = process.last(WrongCall)
    without = replace(
        job,
        probes=(*job.probes, FindFault(names)),
        overrides=replace(job.overrides, mode="default") if _COMPILE_OPTIONS in names else job.overrides,
        suspect_call=wrong.number if wrong else job.suspect_call,
        calls=process.tally.calls + 1,  # just past the failure
    )
    return attempted(without, run).status == "pass"


def _is_inside_inductor(failed: Judgement) -> bool:
    assert failed.signature
    wrong, found = failed.attempt.decisive.last(WrongCall), failed.signature
    is_crash = found.kind == "signal" or found.exception == "heap corruption"
    return is_crash or found.stage not in _BEFORE_INDUCTOR or bool(wrong and wrong.level == "kernels")


def _described(choice: Chose) -> str:
    line = choice.line
    return f"{choice.shown} (line {line.line} of {os.path.basename(line.path)})" if line else choice.shown


def _advice(needed: Sequence[Chose]) -> str:
    shown = " ".join(each.shown for each in needed)
    if "inference_mode" in shown:
        return "Use torch.no_grad() in its place."
    if re.search(r"(?i)freezing\b", shown):
        return "Freezing keeps the weights that the model had when it was compiled. Turn it off if they change."
    return "Leave it out."
