"""Whose fault a failure is, from what the experiments of its trial have shown."""

from dataclasses import replace

from compilecheck.protocol.faults import UNUSED_IN_GRAPH, Blame, OutsideAutograd
from compilecheck.protocol.outcomes import UnreplayedError
from compilecheck.verdicts.judgement import Judgement
from compilecheck.verdicts.machine_faults import KERNEL_TOO_LARGE

_TOO_LARGE = (
    "A kernel needs more than this card has. If the program sets its block sizes, stages or warps, as with "
    "kernel_options, lower them. Otherwise torch chose them wrongly."
)


def blame_of(failed: Judgement) -> Blame | None:
    """A fault is torch's only if its own operators were wrong by themselves, and nothing else was shown."""
    assert failed.signature
    shown = failed.blame or failed.attempt.decisive.last(Blame)
    if (outside := failed.attempt.decisive.last(OutsideAutograd)) and UNUSED_IN_GRAPH in failed.signature.message:
        shown = replace(shown, cause=shown.cause or outside.cause) if shown else Blame(None, outside.cause)
    if KERNEL_TOO_LARGE.search(failed.signature.message):  # the operator fails by itself, whoever chose the sizes
        return shown or Blame(None, _TOO_LARGE)
    culprit = failed.located and failed.located.culprit
    # Compiling traces the backward pass, which may be invalid in a program that never runs it.
    may_be_invalid = isinstance(failed.attempt.outcome, UnreplayedError) and failed.signature.stage == "aot_autograd"
    if culprit and culprit.is_torchs and not may_be_invalid and not (shown and shown.fault):
        return replace(shown, fault="torch") if shown else Blame("torch")
    return shown
