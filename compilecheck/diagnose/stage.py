"""`bisect --stage`: which backend, and which step of it, breaks the target."""

from dataclasses import dataclass, field
from typing import Any

from compilecheck.diagnose import recorded
from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.session import Session
from compilecheck.frames import frames_in
from compilecheck.protocol.events import CompiledWith, Loaded
from compilecheck.protocol.probes import KernelWrites, SteerSteps, Step, WatchMutations
from compilecheck.report.model import Failure, Location
from compilecheck.report.record import Line
from compilecheck.report.result import Result
from compilecheck.report.searches import Ablation, Mutation
from compilecheck.running import locations
from compilecheck.running.request import Request, Verdict
from compilecheck.search import ordered
from compilecheck.search.answers import Answer
from compilecheck.verdicts.answers import answer_of

BACKENDS = ("eager", "aot_eager", "aot_eager_decomp_partition", "inductor")
# In the order of the pipeline: an earlier step changes what the later ones see.
_SUBSYSTEMS = {
    "aot_eager_decomp_partition": ("decomposition",),
    "inductor": ("pre_grad_passes", "joint_graph_passes", "post_grad_passes", "lowerings", "decomposition"),
}


@dataclass
class Stages:
    ablation: Ablation = field(default_factory=Ablation)
    suspects: list[Step] = field(default_factory=list)  # the steps that might be to blame, likeliest first


def describe(verdict: Verdict, chased: Failure) -> str:
    answer = answer_of(verdict.trial, chased)
    if answer is not Answer.UNKNOWN:
        return answer.value
    failure = verdict.failure
    if verdict.trial.status == "pass":
        return "inconclusive: compiled but not run"
    return (
        f"another failure: {failure.exception}: {failure.message}"
        if failure
        else f"{verdict.trial.status}: {verdict.trial.reason}"
    )


def ablate(session: Session, found: Finding) -> Result[Stages]:
    answer = Stages(Ablation(direction=found.failure.direction, user_line=found.failure.user_line))
    subject = found
    with session.step("the search for the stage", answer) as result:
        subject = recorded.subject(session, found)
        _ablate(session, subject, answer)
    if subject.is_stand_in:  # its lines and its direction are not the user's
        answer.ablation.direction, answer.ablation.user_line = found.failure.direction, found.failure.user_line
    result.conclusion = "found" if answer.ablation.first_failing_backend else "unknown"
    return result


def _ablate(session: Session, found: Finding, answer: Stages) -> None:
    oracle, base, failure, ablation = session.oracle, found.request, found.failure, answer.ablation
    session.progress.step("trying backends and options")
    listing = base.with_option("backend", "inductor").probing("listing steps", SteerSteps(), WatchMutations())
    ladder = [base.with_option("backend", backend) for backend in BACKENDS[:-1]]
    listed, *verdicts = oracle.ask_all([listing, *ladder])
    answers = {}
    for backend, verdict in zip(BACKENDS, [*verdicts, listed]):
        ablation.outcomes[f"backend={backend}"] = describe(verdict, found.failure)
        answers[backend] = answer_of(verdict.trial, found.failure)
    first = next((backend for backend in BACKENDS if answers[backend] is Answer.SAME), None)
    ablation.first_failing_backend = first
    if first:
        session.progress.found(f"the first failing backend is {first}")
    if first and any(answers[backend] is Answer.UNKNOWN for backend in BACKENDS[: BACKENDS.index(first)]):
        session.note(f"A backend before {first} gave no clear answer, so the fault may lie earlier.")
    if failure.stage == "partitioner":
        ablation.culprit, ablation.mutations = "the partitioner", _mutations(listed.attempt.all(KernelWrites))
    if first in _SUBSYSTEMS and failure.kind != "timeout":
        if first != "inductor":
            base = base.with_option("backend", first)
            listed = oracle.ask(base.probing("listing steps", SteerSteps()))
        answer.suspects = _narrow(session, Finding(base, failure), listed, _SUBSYSTEMS[first], ablation)
    if ablation.culprit:
        session.progress.found(f"at fault is {ablation.culprit}")
    session.progress.step("trying options")
    own = listed.attempt.last(CompiledWith) or CompiledWith({})
    for verdict in oracle.ask_all(_option_variations(found.request, dict(own.options))):
        ablation.outcomes[str(verdict.request.variation)] = describe(verdict, found.failure)


def _option_variations(base: Request, own: dict[str, Any]) -> list[Request]:
    options: list[tuple[str, Any]] = [("mode", mode) for mode in ("default", *base.place.device.tuning_modes)]
    options += [("dynamic", True), ("dynamic", False), ("fullgraph", not own.get("fullgraph"))]
    own = {"mode": "default"} | own
    return [base.with_option(name, value) for name, value in options if own.get(name) != value]


def _narrow(
    session: Session, found: Finding, listed: Verdict, subsystems: tuple[str, ...], ablation: Ablation
) -> list[Step]:
    """Find the first step whose running brings the failure back, with all later ones switched off."""
    steps = listed.attempt.all(Step)
    by_subsystem = {name: own for name in subsystems if (own := [step for step in steps if step.subsystem == name])}

    def keeping(subsystem: str, count: int) -> Request:
        label = f"{subsystem}: first {count} only" if count else f"without {subsystem}"
        return found.request.varied(label, SteerSteps(subsystem, count))

    session.progress.step("switching off parts of the compiler")
    # Decompositions come last, and only if needed: without them Inductor mostly fails in other ways.
    for names in (subsystems[:-1], subsystems[-1:]):
        names = tuple(name for name in names if name in by_subsystem)
        for name, verdict in zip(names, session.oracle.ask_all(keeping(name, 0) for name in names)):
            own, answer = by_subsystem[name], answer_of(verdict.trial, found.failure)
            if answer is Answer.SAME:
                continue

            def probe(counts: list[int], name: str = name) -> list[ordered.Label]:
                verdicts = session.oracle.ask_all(keeping(name, count) for count in counts)
                return [answer_of(each.trial, found.failure) for each in verdicts]

            seen: dict[int, ordered.Label] = {0: answer, len(own): Answer.SAME}
            if answer is Answer.UNKNOWN:  # then only the last step, which raised, is worth a try
                seen |= dict.fromkeys(range(len(own) - 1), Answer.UNKNOWN)
            ordered.explore(probe, len(own) + 1, seen, min(session.oracle.width, 4))
            change = next(iter(ordered.changes(seen)), None)
            if change is None:
                continue
            suspects = own[change.before : change.after]
            ablation.subsystem = name
            ablation.culprit = _title(name, suspects)
            ablation.direction = suspects[-1].direction or ablation.direction
            ablation.user_line = _user_line(suspects[-1].stack, listed.attempt.last(Loaded)) or ablation.user_line
            if len(suspects) == 1 and name in ("lowerings", "decomposition"):
                _locate(found, suspects[0], listed.attempt.last(Loaded))
            return [*reversed(own[: change.after]), *own[change.after :]]
    if found.failure.stage == "decomposition" and "decomposition" in by_subsystem:
        last = by_subsystem["decomposition"][-1]
        ablation.subsystem, ablation.culprit = "decomposition", _title("decomposition", [last])
        return [last]
    return by_subsystem.get("lowerings", [])[::-1]


def _locate(found: Finding, step: Step, loaded: Loaded | None) -> None:
    """For the headline of a failure whose own search has named neither an operator nor a line."""
    failure, location = found.failure, found.failure.location or Location()
    if location.operators or location.file or failure.fault in ("program", "cache"):
        return
    failure.operator, location.note = failure.operator or step.name, None
    if not found.is_stand_in and (line := _user_line(step.stack, loaded)):
        locations.put_line(location, line)
        failure.location = location


def _title(subsystem: str, suspects: list[Step]) -> str:
    names = " or ".join(dict.fromkeys(step.name for step in suspects))
    kind = {"lowerings": "lowering of", "decomposition": "decomposition of"}.get(
        subsystem, subsystem.removesuffix("es")
    )
    return f"the {kind.replace('_', ' ')} {names}"


def _user_line(stack: str, loaded: Loaded | None) -> Line | None:
    frames = frames_in(stack)
    # An installed scenario lies among the libraries, but is the target all the same.
    frame = next((each for each in reversed(frames) if each.is_users or Loaded(each.path) == loaded), None)
    return Line(file=frame.path, line=frame.line, source=frame.source) if frame else None


def _mutations(analyses: list[KernelWrites]) -> list[Mutation]:
    return [
        Mutation(
            kernel=each.kernel,
            believed=list(each.believed),
            never_stored=[argument for argument in each.believed if argument not in each.stored],
        )
        for each in {each.kernel: each for each in analyses}.values()
    ]
