"""The trials of a run, with the failures and environments that they name."""

from collections.abc import Iterable

from compilecheck.report.model import Environment, Failure, Record, Trial


class Entry(Record):
    key: str | None = None
    """Covers the source, the parameters and the environment. None if the verdict must not be reused."""
    trial: Trial
    failure: Failure | None = None
    environment: Environment


class Ledger:
    def __init__(self) -> None:
        self.trials: list[Trial] = []
        self.failures: dict[str, Failure] = {}
        self.environments: dict[str, Environment] = {}

    def add(self, entry: Entry) -> None:
        self.trials.append(entry.trial)
        self.environments.setdefault(entry.environment.id, entry.environment)
        if failure := entry.failure:
            if failure.id not in self.failures:
                self.failures[failure.id] = failure.model_copy(update={"count": 0})
            self.failures[failure.id].count += 1

    def put_last(self, trials: Iterable[Trial]) -> None:
        """These trials, in this order and not as they finished."""
        in_order = {id(trial): trial for trial in trials}
        self.trials = [*(each for each in self.trials if id(each) not in in_order), *in_order.values()]
