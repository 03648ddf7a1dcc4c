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
        self._first_located: dict[tuple[str, str | None], str] = {}  # the identity for each target and signature

    def add(self, entry: Entry) -> None:
        self.trials.append(entry.trial)
        self.environments.setdefault(entry.environment.id, entry.environment)
        if failure := entry.failure:
            if failure.identity:
                self._first_located.setdefault((entry.trial.target, failure.id), failure.identity)
            key, known = self._key(entry.trial, failure), self.same_as(entry)
            if known is None or (failure.location and not known.location) or (failure.cause and not known.cause):
                self.failures[key] = failure.model_copy(update={"count": known.count if known else 0})
            self.failures[key].count += 1

    def same_as(self, entry: Entry) -> Failure | None:
        return self.failures.get(self._key(entry.trial, entry.failure)) if entry.failure else None

    def failure_of(self, trial: Trial) -> Failure | None:
        first = self.failures.get(trial.signature or "")
        return self.failures.get(f"{trial.signature} {self._identity(trial)}", first)

    def _identity(self, trial: Trial) -> str | None:
        """A search does not locate the failure at each of its points. Those count for the one that it did locate."""
        return trial.identity or self._first_located.get((trial.target, trial.signature))

    def _key(self, trial: Trial, failure: Failure) -> str:
        first, identity = self.failures.get(failure.id, failure), failure.identity or self._identity(trial)
        return failure.id if may_be_one(first.identity, identity) else f"{failure.id} {identity}"

    def put_last(self, trials: Iterable[Trial]) -> None:
        """These trials, in this order and not as they finished."""
        in_order = {id(trial): trial for trial in trials}
        self.trials = [*(each for each in self.trials if id(each) not in in_order), *in_order.values()]
