"""What an attempt under a GPU profile says about a real GPU, and what it does not."""

import re

from compilecheck import stages
from compilecheck.frames import Frame, frames_in
from compilecheck.protocol import events, outcomes
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.jobs import Job
from compilecheck.verdicts import own_kernels, signature
from compilecheck.verdicts.judgement import Judgement, inconclusive, summary
from compilecheck.verdicts.signature import Signature

_ABOUT_VALUES = re.compile(r"(?i)^(Assertion|Value|Overflow|Zero|SystemExit)|index|nan")
_ABOUT_DEVICES = re.compile(r"(?i)^(?!.*on the same device).*(cpu|cuda|gpu|torch\._C|not ?implemented)")
_ABOUT_SPEED = re.compile(r"(?i)speed|slow|fast|memory")
_NO_CARD = re.compile(r"CUDA (driver|GPUs|error)|NVIDIA driver|compiled with CUDA")
_TWO_DEVICES = re.compile(r"two (different )?devices|same device|device mismatch|not on the expected device")
_STAND_INS = re.compile(r"/compilecheck/worker/devices/card/(?!timing|triton_driver)")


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


def _script_error(
    judgement: Judgement, attempt: Attempt, job: Job, error: outcomes.ScriptError, what: str
) -> Judgement:
    """The program raised outside any compiled call."""
    if error.test:
        what += f", in the test {error.test}"
    left = attempt.last(events.LeftSimulation)
    # If no kernel filled its outputs, a complaint about values means nothing.
    if attempt.last(events.SkippedKernel) and _ABOUT_VALUES.search(what):
        why = left.reason if left else "it was to be compiled only"
        return inconclusive(f"the program needs the results of a kernel that did not run, because {why} ({what})")
    is_eager = judgement.status == "invalid" or job.role == "eager_only"
    if (is_eager or not own_kernels.called_compiled_code(attempt)) and (own := own_kernels.failure(attempt, error)):
        return own
    text = error.traceback
    # It may be about a card's arithmetic, its random numbers or its speed. Other assertions reject a size.
    is_check = error.test or own_kernels.COMPARES_VALUES.search(text) or _ABOUT_SPEED.search(what)
    fails_its_check = is_eager and is_check and "AssertionError" in what
    is_from_torch_cuda = any("/torch/cuda/" in frame.path for frame in frames_in(text)[-1:])
    if fails_its_check or is_from_torch_cuda or _ABOUT_DEVICES.search(what):
        return inconclusive(f"the program stops on an error that the simulated GPU may have caused ({what})")
    return judgement


def doubt(judgement: Judgement, attempt: Attempt, job: Job) -> Judgement:
    if judgement.status in ("pass", "inconclusive") or attempt.decisive.eager.on_cpu:
        return judgement
    found, reason, outcome = judgement.signature, judgement.reason or "", attempt.outcome
    what = f"{found.exception}: {found.message}" if found else reason.removeprefix("eager fails too: ")
    if isinstance(outcome, outcomes.Raised) and _STAND_INS.search(outcome.traceback):
        return inconclusive(f"the error comes through a part of the simulated GPU, which may be its cause ({what})")
    if isinstance(outcome, outcomes.Raised) and _NO_CARD.search(outcome.traceback):  # whatever words were put on it
        return inconclusive(f"something asked for the card itself, which the simulated GPU cannot give ({what})")
    if isinstance(outcome, outcomes.ScriptError):
        return _script_error(judgement, attempt, job, outcome, what)
    if isinstance(outcome, outcomes.Raised) and found and found.stage == "dynamo" and _TWO_DEVICES.search(what):
        # Eager mode got past it, but the simulated GPU refuses a CPU tensor in only the commonest operators.
        advice = "a real GPU may refuse this in eager mode too, so move the CPU tensor to the GPU"
        return inconclusive(f"{summary(outcome.traceback)}; {advice}")
    measured = outcomes.Mismatch | outcomes.BadKernel | outcomes.WrongInEager
    if not found or found.stage in stages.COMPILE_STAGES or isinstance(outcome, measured):
        return judgement
    if found.kind == "limit":  # on compile time: a profile compiles as a GPU does
        return judgement
    if simulated(attempt) and found.exception in ("NameError", "UnboundLocalError"):  # in Inductor's wrapper
        return judgement
    # A crash, a hang or an error at run time may be the simulator's, or that of a CPU library.
    return inconclusive(f"a simulated GPU cannot tell whether this would happen on a real GPU ({what})")
