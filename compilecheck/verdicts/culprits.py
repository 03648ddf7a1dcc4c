"""Asks the rerun of a failing trial for its culprit, and names a failure after what it finds."""

from dataclasses import dataclass, field, replace

from compilecheck import stages
from compilecheck.protocol import outcomes
from compilecheck.protocol.attempt import Attempt, Process
from compilecheck.protocol.calls import LaidOut, WrongCall
from compilecheck.protocol.events import CompiledWith
from compilecheck.protocol.faults import UNUSED_IN_GRAPH, OutsideAutograd
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.locating import Culprit, Locate, Located, Locating, Recorded
from compilecheck.verdicts import explanation, signature
from compilecheck.verdicts.signature import Signature

_CALLS_BACK = 256  # how long before a backward pass the call may be whose graph fails in it
_LEAST_SECONDS = 180
_OF_OPERATORS = ("values", "dtype", "shape", "structure")  # the differences that a single operator is judged for
_TRAITS = ("aliasing", "autograd", "strides")


@dataclass
class Culprits:
    """What one run has learnt, so that no culprit is proved twice."""

    record_in: str | None = None
    known: dict[str, list[Culprit]] = field(default_factory=dict)  # for each signature
    recordings: dict[str, Recorded] = field(default_factory=dict)  # for each identity

    def asking(self, job: Job, found: Signature, attempt: Attempt, is_new: bool) -> Job | None:
        """The job with a search for the culprit in it, if this failure can have one.

        An error is searched once. Wrong values and crashes are searched each time, as many bugs share a signature.
        """
        seconds, wanted = max(_LEAST_SECONDS, attempt.seconds), None
        if isinstance(outcome := attempt.outcome, outcomes.Mismatch):
            wanted = _for_mismatch(outcome.discrepancy, attempt.decisive, seconds)
        elif (is_new or found.kind != "exception") and found.stage != "dynamo":
            wanted = _for_error(found, attempt, seconds)
        if wanted is None:
            return None
        known = [] if found.kind == "exception" else list(self.known.get(found.id, []))
        probes = (*job.probes, replace(wanted, known=known, record_in=self.record_in))
        early = wanted.expect == "compile error" and found.stage in stages.BEFORE_TRITON
        return replace(job, probes=probes, timeout=job.timeout + seconds, cubins="never" if early else job.cubins)

    def learn(self, found: Signature, attempt: Attempt) -> Located | None:
        process = next((each for each in attempt.processes if each.last(Located)), attempt.decisive)
        located = process.last(Located)
        if located is None and process.last(Locating):
            return Located(None, note="The search for the culprit ended its process, or ran out of time or memory.")
        if located is None and found.kind == "signal":
            return Located(None, note="None of the call's graphs crashed when it was run by itself.")
        if located and located.culprit and located.culprit not in self.known.setdefault(found.id, []):
            self.known[found.id].append(located.culprit)
        if recorded := process.last(Recorded):
            self.recordings.setdefault(
                identity(found, located), replace(recorded, compiled_with=process.last(CompiledWith))
            )
        return located


def _for_mismatch(seen: outcomes.Discrepancy, process: Process, seconds: float) -> Locate | None:
    trait = seen.nature if seen.nature in _TRAITS and seen.part != "gradient" else None
    if not (trait or seen.nature in _OF_OPERATORS) or not (wrong := process.last(WrongCall)):
        return None
    may_move = wrong.direction == "forward"
    return Locate("mismatch", wrong.number, wrong.number, seconds, may_move=may_move, trait=trait)


def _for_error(found: Signature, attempt: Attempt, seconds: float) -> Locate | None:
    process, outcome = attempt.decisive, attempt.outcome
    last = process.tally.calls + 1
    is_cut_off = process.last(OutsideAutograd) and UNUSED_IN_GRAPH in found.message
    first = max(1, last - _CALLS_BACK) if found.direction == "backward" or is_cut_off else last
    if isinstance(outcome, outcomes.CompiledError | outcomes.Overflow) or is_cut_off:
        is_early = found.stage in stages.COMPILE_STAGES
        return Locate("compile error" if is_early else "run-time error", first, last, seconds)
    if found.kind == "signal" and found.stage == "runtime":
        return Locate("crash", first, last, seconds)
    laid_out = explanation.tripped_over(found, attempt) if isinstance(outcome, outcomes.ScriptError) else None
    # The error does not say whose result it is about.
    if laid_out and all(each.function == laid_out.function for each in attempt.all(LaidOut)):
        return Locate("strides", laid_out.call, laid_out.call, seconds)
    return None


def before_the_search(attempt: Attempt) -> Attempt:
    """The attempt as it stood when its failure showed. What the search then did to the process is no verdict."""
    if not attempt.last(Locating):
        return attempt

    def settled(process: Process) -> Process:
        if (locating := process.last(Locating)) is None:
            return process
        events = [event for event in process.events if not isinstance(event, outcomes.Outcome)]
        return replace(process, events=[*events, locating.outcome], signal=None, stack="")

    return replace(attempt, processes=[settled(each) for each in attempt.processes], stopped=None, exit_code=None)


def identity(found: Signature, located: Located | None) -> str:
    """An error's signature is about its cause already. A wrong value's and a crash's are not."""
    culprit = located.culprit if located else None
    if culprit is None or found.kind == "exception":
        return found.id
    operators = sorted(
        {".".join(name.split(".")[:2]) if name.startswith("aten.") else name for name in culprit.essential}
    )
    return signature.make_id("culprit", culprit.symptom, *operators)
