"""What an attempt under a GPU profile says about a real GPU, and what it does not."""

import re
from dataclasses import replace

from compilecheck import stages
from compilecheck.frames import Frame
from compilecheck.protocol import events, outcomes
from compilecheck.protocol.attempt import Attempt
from compilecheck.verdicts import signature
from compilecheck.verdicts.judgement import Judgement, error_in, inconclusive
from compilecheck.verdicts.signature import Signature

_ABOUT_VALUES = re.compile(r"(?i)^(Assertion|Value|Overflow|Zero|SystemExit)|index|nan")
_ABOUT_DEVICES = re.compile(r"(?i)^(?!.*on the same device).*(cpu|cuda|not ?implemented)")
_NO_CARD = re.compile(r"CUDA (driver|GPUs|error)|NVIDIA driver|compiled with CUDA")
_STAND_INS = re.compile(r"/compilecheck/worker/(devices/card/(?!timing|triton_driver)|simulator/\w*attention)")
_FAILED_TEST = re.compile(r"(?m)^(?:FAILED|ERROR) (\S+::\S+)")  # in pytest's summary
_TOO_LARGE = re.compile(r"out of resource: [\w ]+, Required: \d+, Hardware limit: \d+")


def simulated(attempt: Attempt) -> bool:
    return bool(attempt.last(events.Simulated) and not attempt.last(events.LeftSimulation))


def only_compiled(attempt: Attempt) -> bool:
    tallies = attempt.all(events.Tally)
    on_cpu = attempt.decisive.eager.on_cpu or any(tally.compared for tally in tallies)
    left_out = attempt.last(events.LeftSimulation) or any(tally.compile_only for tally in tallies)
    return not simulated(attempt) and bool(left_out or not on_cpu)


def warnings(attempt: Attempt) -> list[str]:
    said = [f"only compiled, because {each.reason}" for each in attempt.all(events.LeftSimulation)]
    if attempt.decisive.eager.on_cpu and not simulated(attempt) and not only_compiled(attempt):
        said.append("the program made its compiled calls on CPU tensors, so the CPU was checked, and not CUDA")
    return said


def wrong_kernel(discrepancy: outcomes.Discrepancy, attempt: Attempt) -> Judgement | None:
    """For a result that differs from the reference in eager mode too, if the program's own kernels made it."""
    direction = "backward" if discrepancy.part == "gradient" else "forward"
    kernels = [each.definition for each in attempt.all(outcomes.LaunchedKernel) if each.direction == direction]
    if not (kernels and simulated(attempt)):
        return None
    names = " or ".join(dict.fromkeys(each.function for each in kernels))
    message = f"with the program's own kernel {names}, eager mode differs from the reference too: {discrepancy.detail}"
    found = Signature(
        signature.make_id("wrong kernel", discrepancy.part, names),
        "mismatch",
        f"wrong {discrepancy.part}",
        message,
        "comparison",
        direction,
        user_frame=None if kernels[1:] else Frame(**vars(kernels[0])),
    )
    return Judgement("fail", message, found)


def bad_kernel(outcome: outcomes.BadKernel) -> Judgement:
    whose = "Inductor's" if outcome.generated else "the program's own"
    buffer = f" in the buffer {outcome.buffer}" if outcome.buffer else ""
    message = f"{outcome.detail}{buffer}, by {whose} kernel {outcome.kernel}"
    if outcome.test:
        message += f", in the test {outcome.test}"
    # Inductor numbers its kernels, and picks their kind by size.
    name = re.sub(r"^triton_[a-z]+_|_\d+$", "", outcome.kernel)
    found = Signature(
        signature.make_id(outcome.fault, name),
        "mismatch",
        outcome.fault,
        message,
        "runtime",
        outcome.direction,
        user_frame=Frame(**vars(outcome.line)) if outcome.line else None,
    )
    return Judgement("fail", message, found)


def _called_compiled_code(attempt: Attempt) -> bool:
    return any(tally.calls for tally in attempt.all(events.Tally))


def _only_own_kernels(attempt: Attempt) -> Judgement | None:
    """For a program that ended well and compiled nothing with torch, such as the tests of a library of kernels."""
    if not (isinstance(attempt.outcome, outcomes.Finished) and attempt.last(events.CheckedKernels)):
        return None
    if attempt.stopped or attempt.last(events.Doubted) or _called_compiled_code(attempt):
        return None
    if left := attempt.last(events.LeftSimulation):
        return inconclusive(f"not all of the program's kernels could be run, because {left.reason}")
    return Judgement("pass") if simulated(attempt) or attempt.last(events.SkippedKernel) else None


def _own_kernel_error(attempt: Attempt, text: str, what: str) -> Judgement | None:
    """For a program that compiled nothing with torch, and so has no eager run to be held against."""
    if _called_compiled_code(attempt):
        return None
    tests = _FAILED_TEST.findall(attempt.output)
    where = f", in the test {tests[0]}" + (f" and {len(tests) - 1} more" if tests[1:] else "") if tests else ""
    if too_large := _TOO_LARGE.search(text):
        message = f"a kernel of the program's needs more than the card has ({too_large[0]}){where}"
        return Judgement("fail", message, replace(signature.of_error(error_in(text)), message=message), text)
    if attempt.last(events.CheckedKernels) and "AssertionError" in what:
        cause = "a wrong kernel, or arithmetic that differs from a card's"
        return inconclusive(f"a check fails on the simulated GPU{where}, through {cause} ({what})")
    return None


def doubt(judgement: Judgement, attempt: Attempt) -> Judgement:
    if judgement.status == "inconclusive" and (own := _only_own_kernels(attempt)):
        return own
    if judgement.status in ("pass", "inconclusive") or attempt.decisive.eager.on_cpu:
        return judgement
    found, reason, outcome = judgement.signature, judgement.reason or "", attempt.outcome
    what = f"{found.exception}: {found.message}" if found else reason.removeprefix("eager fails too: ")
    if isinstance(outcome, outcomes.Raised) and _STAND_INS.search(outcome.traceback):
        return inconclusive(f"the error comes through a part of the simulated GPU, which may be its cause ({what})")
    if isinstance(outcome, outcomes.Raised) and _NO_CARD.search(outcome.traceback):  # whatever words were put on it
        return inconclusive(f"something asked for the card itself, which the simulated GPU cannot give ({what})")
    if isinstance(outcome, outcomes.ScriptError):
        # If no kernel filled its outputs, a complaint about values means nothing.
        if _ABOUT_DEVICES.search(what) or (attempt.last(events.SkippedKernel) and _ABOUT_VALUES.search(what)):
            return inconclusive(f"the program cannot go on without a real GPU ({what})")
        return _own_kernel_error(attempt, outcome.traceback, what) or judgement
    measured = outcomes.Mismatch | outcomes.BadKernel | outcomes.WrongInEager
    if not found or found.stage in stages.COMPILE_STAGES or isinstance(outcome, measured):
        return judgement
    if found.kind == "limit":  # on compile time: a profile compiles as a GPU does
        return judgement
    if simulated(attempt) and found.exception in ("NameError", "UnboundLocalError"):  # in Inductor's wrapper
        return judgement
    # A crash, a hang or an error at run time may be the simulator's, or that of a CPU library.
    return inconclusive(f"a simulated GPU cannot tell whether this would happen on a real GPU ({what})")
