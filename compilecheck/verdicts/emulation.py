"""Under a GPU profile, only what happens while compiling says anything about a real GPU."""

import re

from compilecheck import stages
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.events import SkippedKernel
from compilecheck.protocol.outcomes import ScriptError
from compilecheck.verdicts.judgement import Judgement, inconclusive

_ABOUT_VALUES = re.compile(r"(?i)^(Assertion|Value|Overflow|Zero|SystemExit)|index|nan")
_ABOUT_DEVICES = re.compile(r"(?i)cpu|cuda|not ?implemented")


def doubt(judgement: Judgement, attempt: Attempt) -> Judgement:
    if judgement.status in ("pass", "inconclusive") or attempt.decisive.eager.on_cpu:
        return judgement
    found, reason = judgement.signature, judgement.reason or ""
    what = f"{found.exception}: {found.message}" if found else reason.removeprefix("eager fails too: ")
    if not isinstance(attempt.outcome, ScriptError):
        if found and found.stage not in stages.COMPILE_STAGES:
            return inconclusive(f"a GPU profile runs no kernel, so it cannot judge this ({what})")
        return judgement
    # If no kernel filled its outputs, a complaint about values means nothing.
    if _ABOUT_DEVICES.search(what) or (attempt.last(SkippedKernel) and _ABOUT_VALUES.search(what)):
        return inconclusive(f"the program cannot go on without a real GPU ({what})")
    return judgement
