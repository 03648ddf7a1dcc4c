"""The one place where a report is put together."""

import dataclasses
import datetime
import time
from dataclasses import dataclass, field
from typing import Any

import compilecheck
from compilecheck.report.exit_code import exit_code
from compilecheck.report.ledger import Ledger
from compilecheck.report.model import Report
from compilecheck.report.result import Conclusion, Result


def _now() -> str:
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")


@dataclass
class Run:
    """All that one run of a command has come to, so far."""

    action: str
    command: str = ""
    target: str | None = None
    results: list[Result[Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    conclusion: Conclusion = "unknown"
    ended: bool = False  # the command returned, and was not cut off between its steps
    interrupted: bool = False
    blocked: str | None = None  # why the command could not go on
    started: str = field(default_factory=_now)
    clock: float = field(default_factory=time.monotonic)

    @property
    def complete(self) -> bool:
        return self.ended and not self.interrupted and all(result.finished for result in self.results)

    def end(self, result: Result[Any]) -> "Run":
        """`result` is the command's own, and so has the conclusion."""
        if all(result is not each for each in self.results):
            self.results.append(result)
        self.conclusion, self.ended = result.conclusion, True
        return self


def build(run: Run, ledger: Ledger | None = None) -> Report:
    report = Report(
        version=compilecheck.__version__,
        action=run.action,
        command=run.command,
        target=run.target,
        started=run.started,
        seconds=round(time.monotonic() - run.clock, 2),
        exit_code=exit_code(run.action, run.conclusion, run.complete) if run.ended or run.blocked else None,
        interrupted=run.interrupted,
        complete=run.complete,
        notes=list(dict.fromkeys(filter(None, [*run.notes, run.blocked]))),
    )
    if ledger:
        add_trials(report, ledger)
    for result in run.results:
        _add_answer(report, result.answer)
    if cut := list(dict.fromkeys(result.planned for result in run.results if result.out_of_budget)):
        steps = " and ".join(filter(None, [", ".join(cut[:-1]), cut[-1]]))
        report.notes.append(f"The budget ran out before the end of {steps}.")
    return report


def add_trials(report: Report, ledger: Ledger) -> None:
    report.trials += ledger.trials
    report.failures += ledger.failures.values()
    report.environments += ledger.environments.values()


def _add_answer(report: Report, answer: Any) -> None:
    if answer is None:
        return
    for name in (each.name for each in dataclasses.fields(answer)):
        if name in Report.model_fields and (value := getattr(answer, name)) is not None:
            setattr(report, name, getattr(report, name) + value if isinstance(value, list) else value)
