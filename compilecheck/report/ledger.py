"""The trials of a run, with the failures and environments that they name."""

from collections.abc import Iterable

from compilecheck.report.model import Environment, Failure, Trial
from compilecheck.report.record import Record


class Entry(Record):
    key: str | None = None
    """Covers the source, the parameters and the environment. None if the verdict must not be reused."""
    trial: Trial
    failure: Failure | None = None
    environment: Environment


def may_be_one(identity: str | None, other: str | None) -> bool:
    """Two failures with one signature are one bug, unless each has an identity and those differ."""
    return identity is None or other is None or identity == other


class Ledger:
    """Each distinct failure is kept once, with the count of its trials and the fullest description seen so far."""

    def __init__(self) -> None:
        self.trials: list[Trial] = []
        self.failures: dict[str, Failure] = {}  # by signature; a further bug with one signature adds its identity
        self.environments: dict[str, Environment] = {}

    def add(self, entry: Entry) -> None:
        self.trials.append(entry.trial)
        self.environments.setdefault(entry.environment.id, entry.environment)
        if failure := entry.failure:
            key, known = self._key(failure), self.same_as(failure)
            if known is None or (failure.location and not known.location) or (failure.cause and not known.cause):
                self.failures[key] = failure.model_copy(update={"count": known.count if known else 0})
            self.failures[key].count += 1

    def same_as(self, failure: Failure) -> Failure | None:
        return self.failures.get(self._key(failure))

    def failure_of(self, trial: Trial) -> Failure | None:
        return self.failures.get(f"{trial.signature} {trial.identity}") or self.failures.get(trial.signature or "")

    def _key(self, failure: Failure) -> str:
        first = self.failures.get(failure.id, failure)
        return failure.id if may_be_one(first.identity, failure.identity) else f"{failure.id} {failure.identity}"

    def put_last(self, trials: Iterable[Trial]) -> None:
        """These trials, in this order and not as they finished."""
        in_order = {id(trial): trial for trial in trials}
        self.trials = [*(each for each in self.trials if id(each) not in in_order), *in_order.values()]
