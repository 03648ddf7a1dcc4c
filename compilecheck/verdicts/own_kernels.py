"""Verdicts on the Triton kernels that a program launches itself on a simulated GPU, as a library's tests do."""

import re
import textwrap
from dataclasses import replace

from compilecheck.protocol import events, outcomes
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.faults import Blame
from compilecheck.verdicts import signature
from compilecheck.verdicts.judgement import Judgement, error_in, inconclusive

# Other assertions may be about speed, memory or the card's name, on which a simulation has no say.
COMPARES_VALUES = re.compile(r"(?i)all_?close|isclose|assert_close|not (close|equal)|mismatch|torch\.equal")
_REFUSED = ("OutOfResources", "CompilationError", "PTXASError")  # Triton's errors
_MESSAGE_CHARS = 240
_NEAR_MISS = "A card draws other random numbers and rounds otherwise, so confirm a near miss on one."


def called_compiled_code(attempt: Attempt) -> bool:
    return any(each.calls for each in attempt.all(events.Tally))


def ended_well(attempt: Attempt) -> Judgement | None:
    """For a program that called no compiled function."""
    if not attempt.last(events.CheckedKernels):
        return None
    if left := attempt.last(events.LeftSimulation):
        return inconclusive(f"not all of the program's kernels could be run, because {left.reason}")
    return Judgement("pass")


def failure(attempt: Attempt, error: outcomes.ScriptError) -> Judgement | None:
    """For an error in which torch's compiler had no part."""
    text = error.traceback
    found = signature.of_error(error_in(text))
    if found.exception.endswith(_REFUSED) and (error.test or not called_compiled_code(attempt)):
        return Judgement("fail", None, replace(found, stage="triton_compile"), text, blame=Blame("program"))
    all_ran = attempt.last(outcomes.LaunchedKernel) and not attempt.last(events.SkippedKernel)
    if not (error.test and all_ran and found.exception == "AssertionError" and COMPARES_VALUES.search(text)):
        return None
    said = " ".join(error_in(text).message)
    message = f"the test's own comparison fails: {textwrap.shorten(said, _MESSAGE_CHARS)}"
    found = signature.Signature(
        signature.make_id("failed test", error.test.partition("[")[0]),
        "mismatch",
        "wrong values",
        message,
        "comparison",
        "forward",
        user_frame=found.user_frame,
    )
    return Judgement("fail", message, found, text, blame=Blame(None, _NEAR_MISS))
