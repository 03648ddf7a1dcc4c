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


class Ledger:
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

    def _key(self, failure: Failure) -> str:
        first = self.failures.get(failure.id, failure)
        is_another = None not in (first.identity, failure.identity) and first.identity != failure.identity
        return f"{failure.id} {failure.identity}" if is_another else failure.id

    def put_last(self, trials: Iterable[Trial]) -> None:
        """These trials, in this order and not as they finished."""
        in_order = {id(trial): trial for trial in trials}
        self.trials = [*(each for each in self.trials if id(each) not in in_order), *in_order.values()]
