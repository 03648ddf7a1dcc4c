"""The failure that a diagnosis is about."""

from dataclasses import dataclass
from typing import cast

from compilecheck.diagnose.session import Session
from compilecheck.report.model import Failure
from compilecheck.report.result import Result
from compilecheck.running.request import Request
from compilecheck.targets.recording import Recording


@dataclass
class Finding:
    """A failure, and a point that shows it."""

    request: Request
    failure: Failure

    def __post_init__(self) -> None:
        self.request = self.request.chasing(self.failure)

    @property
    def is_stand_in(self) -> bool:
        """The point is a recording of the user's program, or a reproducer."""
        return isinstance(self.request.target, Recording)

    @property
    def signature(self) -> str:
        return self.failure.id


def establish(session: Session, base: Request) -> Result[Finding | None]:
    """Run the target as it was given, for a failure that is steady enough to chase."""
    with session.step("the first trial", cast(Finding | None, None)) as result:
        session.progress.step("running the target")
        if base.target.own_process and not base.limits.need_a_clock:  # for its recording, while the command runs
            session.places.keep_warm(base.place.spec.for_recordings)
        verdict = session.oracle.ask(base)
        if verdict.trial.status == "fail" and verdict.failure:
            result.answer, result.conclusion = Finding(base, verdict.failure), "found"
        elif verdict.trial.status == "pass":
            result.conclusion = "nothing"
        elif verdict.trial.status == "flaky":
            session.note("The failure is flaky, so a single run of a variation would prove nothing.")
    return result


def note_if_fixed(session: Session, request: Request) -> None:
    """Say so when a scenario that is about a known bug passes at the point, and in the way, that shows it."""
    target, place = request.target, request.place
    entry = session.oracle.catalogue.named(target.known)
    if not entry or place.settings.overrides.given() or target.names_cuda != place.device.generates_cuda:
        return
    trials = [trial for trial in session.oracle.ledger.trials if trial.environment == place.environment.id]
    passed = any(trial.params == target.point({}) and trial.status == "pass" for trial in trials)
    if not passed or any(trial.failed for trial in trials):
        return
    if entry.seen_on and not place.environment.torch.startswith(entry.seen_on):
        session.note(
            f"The bug that this scenario is about does not show on torch {place.environment.torch}. It is known on "
            f"{entry.affects}. To see it, add --torch {entry.seen_on}."
        )
