"""One run of one command: its runner, its oracle, its results, and the clean-up of all three."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from compilecheck.diagnose.places import Places
from compilecheck.diagnose.posted import Question
from compilecheck.diagnose.progress import Progress
from compilecheck.errors import UsageError
from compilecheck.report.build import Run, build
from compilecheck.report.model import Report
from compilecheck.report.result import Result
from compilecheck.running import trial_log
from compilecheck.running.budget import Budget, OutOfBudget
from compilecheck.running.oracle import Oracle
from compilecheck.running.piped_input import PipedInput
from compilecheck.running.request import Request
from compilecheck.running.runner import LocalRunner, Runner, Terminal
from compilecheck.settings import Settings
from compilecheck.targets import reading
from compilecheck.targets.posted import target as posted
from compilecheck.targets.target import Target

T = TypeVar("T")
_RECORDING = ("bisect", "reduce", "triage")


class Session:
    def __init__(
        self,
        run: Run,
        settings: Settings,
        progress: Progress | None = None,
        log: Path | None = None,
        earlier_logs: Sequence[Path] = (),
        stdin: PipedInput | None = None,
    ) -> None:
        self.run, self.settings, self.progress = run, settings, progress or Progress()
        self._exits = contextlib.ExitStack()
        self._log = trial_log.TrialLog(log, lambda: build(run), settings.resume) if log else None
        self._earlier_logs, self._stdin = earlier_logs, stdin
        self._question: Question | None = None  # if the target is a bug report

    def __enter__(self) -> "Session":
        with self._exits as exits:
            self.runner = self._start_runner()
            exits.callback(self.runner.close)
            if self._log:
                exits.callback(self._log.close)
            logged = trial_log.reusable(self._earlier_logs)
            self.oracle = Oracle(self.runner, self._log, logged, self.progress.trial)
            if self.run.action in _RECORDING:  # it holds the user's data: only they may read it, and not for long
                self.oracle.culprits.record_in = exits.enter_context(
                    tempfile.TemporaryDirectory(prefix="compilecheck-")
                )
            deadline = self.settings.budget and self.run.clock + self.settings.budget
            self.oracle.budget = Budget(deadline, self.settings.max_trials)
            self._exits = exits.pop_all()
        self.places = Places(self.runner, self.settings, self.progress, self.note, self.warn_first, self._exits)
        return self

    def __exit__(self, *_: object) -> None:
        with self._exits:
            self.oracle.close()  # first: no trial may start a worker after the runner has closed
            if self._log:
                self._log.mark(self.run.complete)

    def carry_out(self, command: Callable[["Session"], Result[Any]]) -> None:
        with self:
            self.run.end(command(self))
            if self._question:
                self._question.settle(self.oracle.ledger)
                self.run.conclusion = self._question.conclusion(self.run.action, self.run.conclusion)

    def report(self) -> Report:
        """What has been found so far, even if the session could not start."""
        return build(self.run, self.oracle.ledger if hasattr(self, "oracle") else None)

    @contextlib.contextmanager
    def step(self, planned: str, answer: T) -> Iterator[Result[T]]:
        """A piece of work, whose answer the block fills in. It counts as finished only if the block reaches its end."""
        result = Result(planned, answer)
        self.run.results.append(result)
        try:
            yield result
        except OutOfBudget:
            result.out_of_budget = True
        else:
            result.finished = not result.out_of_budget

    def _start_runner(self) -> Runner:
        if not self.settings.ray:
            return LocalRunner(
                self.settings.jobs, terminal=Terminal(self.progress.news, self.settings.show_output, self._stdin)
            )
        from compilecheck.running.ray_runner import RayRunner

        return RayRunner(self.settings.ray, self.settings.jobs)

    def note(self, text: str) -> None:
        self.run.notes.append(text)

    def warn_first(self, text: str) -> None:
        """A note that must not wait for the report."""
        if text not in self.run.notes:
            self.progress.notice(text)
            self.note(text)

    def read(self, name: str, params: dict[str, list[Any]], args: Sequence[str]) -> Target:
        """The target that this run is about."""
        if self._question and name in self._question.programs:
            return self._question.programs[name]
        target = reading.read(name, tuple(args)).knowing(params)
        self.run.target = name if isinstance(target, posted.Posted) else target.name
        if not isinstance(target, posted.Posted):
            return target
        self._question = Question(target, self.settings)
        self.run.results.append(Result("the reading of the report", self._question.answer, finished=True))
        self._question.admit(self.progress, self.oracle.culprits.record_in)
        return self._question.programs[target.name]

    def names_in(self, name: str, params: dict[str, list[Any]], args: Sequence[str]) -> list[str]:
        """The names of a bug report's programs that have these parameters. Any other target is one program."""
        if not posted.NAME.fullmatch(name):
            return [name]
        first = self.read(name, params, args)
        assert self._question
        fitting = [each.name for each in self._question.programs.values() if params.keys() <= each.params.keys()]
        return fitting or [first.name]

    def open(self, name: str, params: dict[str, list[Any]], args: Sequence[str] = ()) -> Request:
        """A request for the target's own point, good until the session ends."""
        if "," in (self.settings.torch or ""):
            raise UsageError("This command takes one --torch. To compare several, use check or bisect --versions.")
        first, *others = names = self.names_in(name, params, args)
        requests = (self._request(each, params, args) for each in names)
        if self._question and others:
            with self.step("the choice among the report's programs", None):
                return self._question.most_telling(self.oracle, requests)
        return self._request(first, params, args)

    def _request(self, name: str, params: dict[str, list[Any]], args: Sequence[str]) -> Request:
        target, where = self._exits.enter_context(self.places.on(self.read(name, params, args), self.settings))
        return Request(target, where, target.point(params))
