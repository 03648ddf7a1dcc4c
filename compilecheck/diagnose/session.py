"""One run of one command: its runner, its oracle, its results, and the clean-up of all three."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from compilecheck.errors import UsageError
from compilecheck.protocol.attempt import News
from compilecheck.report.build import Run, build
from compilecheck.report.model import Params, Report, Trial
from compilecheck.report.result import Result
from compilecheck.running import placement, trial_log
from compilecheck.running.connection import Recipe
from compilecheck.running.oracle import Oracle, OutOfBudget
from compilecheck.running.piped_input import PipedInput
from compilecheck.running.placement import Place
from compilecheck.running.request import Request
from compilecheck.running.runner import LocalRunner, Runner, Terminal
from compilecheck.settings import Settings
from compilecheck.targets import reading
from compilecheck.targets.scenario import Scenario
from compilecheck.targets.target import Target

if TYPE_CHECKING:
    from compilecheck.builds.index import Index

T = TypeVar("T")
_RECORDING = ("bisect", "reduce", "triage")


class Progress:
    """Hears what a run is doing. This one stays silent."""

    def step(self, text: str, trials: int | None = None) -> None: ...

    def trial(self, trial: Trial) -> None: ...

    def news(self, news: News) -> None: ...

    def notice(self, text: str) -> None:
        """Something that the user should know before the work goes on."""

    def found(self, text: str) -> None:
        """An answer that need not wait for the report."""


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
        self._places: dict[bool, Place] = {}
        self._log = trial_log.TrialLog(log, lambda: build(run), settings.resume) if log else None
        self._earlier_logs, self._stdin = earlier_logs, stdin
        self._beside = ThreadPoolExecutor(2)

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
            self.oracle.trials_left = self.settings.max_trials
            self.oracle.deadline = self.settings.budget and self.run.clock + self.settings.budget
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._exits:
            self.oracle.close()  # first: no trial may start a worker after the runner has closed
            self._beside.shutdown(cancel_futures=True)
            if self._log:
                self._log.mark(self.run.complete)

    def carry_out(self, command: Callable[["Session"], Result[Any]]) -> None:
        with self:
            self.run.end(command(self))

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

    def beside(self, work: Callable[..., T], *args: Any) -> Future[T]:
        """Work that the command goes on without. The session's end stops its trials, and waits for it."""
        return self._beside.submit(work, *args)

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

    @contextlib.contextmanager
    def share_of_budget(self, share: float) -> Iterator[None]:
        """Keep one step from using up the time of those after it."""
        deadline = self.oracle.deadline
        if deadline:
            self.oracle.deadline = time.monotonic() + share * max(0, deadline - time.monotonic())
        try:
            yield
        finally:
            self.oracle.deadline = deadline

    @contextlib.contextmanager
    def on(self, target: Target, settings: Settings, torch_build: Any = None) -> Iterator[tuple[Target, Place]]:
        """The target, fully known, and a warm place for it. Leaving frees the place's memory."""
        with contextlib.ExitStack() as stack:
            python = self._interpreter(stack, settings, target.names_cuda, torch_build)
            if settings.torch or settings.python:
                target = target.under(python)
            else:
                python = placement.own_interpreter(self.runner, target) or python
            where = self._place(stack, python, settings, target)
            if isinstance(target, Scenario):  # read on one core while the parent warms up on another
                guessed, target = target, target.described(placement.describe(self.runner, python, target, settings))
                if guessed.names_cuda != target.names_cuda:
                    where = self._place(stack, python, settings, target)
            yield target, where

    def _place(self, stack: contextlib.ExitStack, python: str, settings: Settings, target: Target) -> Place:
        where = placement.choose(self.runner, python, settings, target)
        # On a GPU each trial loads the samples itself: loading them starts the driver, which no fork survives.
        if isinstance(target, Scenario) and target.draws_on_op_db and not where.device.takes_gpu:
            where = replace(where, recipe=replace(where.recipe, op_db=True))
        if where.stands_in and settings.device != "auto":
            self.warn_first(
                f"There is no GPU that torch can use here, so this runs on the {where.environment.place} in its place."
            )
        if where.stands_in and settings.device == "auto":
            self.note(
                f"The target names CUDA and there is no GPU, so the {where.environment.place} is checked. "
                "To check the CPU instead, add --device cpu."
            )
        if settings.device == "auto" and not where.device.generates_cuda and target.may_choose_cuda:
            self.note(
                "The command's code names CUDA, but there is no GPU, so the CPU is checked. "
                "To check CUDA on a simulated GPU instead, add --gpu-profile h100."
            )
        self.progress.step(
            "starting the command" if target.own_process else f"starting torch {where.environment.torch}"
        )
        stack.enter_context(self.runner.keeping_warm(where.recipe))
        return where

    def _interpreter(self, stack: contextlib.ExitStack, settings: Settings, names_cuda: bool, wanted: Any) -> str:
        if settings.torch is None:
            if settings.packages or settings.index:
                raise UsageError("--with and --index apply to an environment that --torch builds. Add --torch VERSION.")
            return placement.interpreter(settings.python)
        from compilecheck.builds import environments

        for_gpu = placement.wants_gpu(settings, names_cuda)
        self.progress.step(f"looking for torch {settings.torch}")
        if not (wanted := wanted or environments.already_built(settings)):
            with self.index(settings, names_cuda) as index:
                wanted = index.resolve(settings.torch)
        return stack.enter_context(environments.using(wanted, settings.packages, for_gpu, self.progress.step))

    @contextlib.contextmanager
    def index(self, settings: Settings, names_cuda: bool) -> Iterator["Index"]:
        """Where builds are looked up. The user hears at once if it has less than they asked for."""
        from compilecheck.builds.index import Index

        index = Index(settings.index, placement.wants_gpu(settings, names_cuda), bool(settings.gpu_profile))
        yield index
        for note in index.notes:
            self.warn_first(note)

    def read(self, name: str, params: dict[str, list[Any]], args: Sequence[str]) -> Target:
        """The target that this run is about."""
        target = reading.read(name, tuple(args)).knowing(params)
        self.run.target = target.name
        return target

    def open(self, name: str, params: dict[str, list[Any]], args: Sequence[str] = ()) -> Request:
        """A request for the target's own point, good until the session ends."""
        if "," in (self.settings.torch or ""):
            raise UsageError("This command takes one --torch. To compare several, use sweep or bisect --versions.")
        target, where = self._exits.enter_context(self.on(self.read(name, params, args), self.settings))
        return Request(target, where, target.point(params))

    def keep_warm(self, recipe: Recipe) -> None:
        """From now until the session ends."""
        self._exits.enter_context(self.runner.keeping_warm(recipe))

    def request_for(self, target: Target, point: Params) -> Request:
        """For a target that is fully known already. Its place stays warm until the session ends."""
        if target.names_cuda not in self._places:
            python = self._interpreter(self._exits, self.settings, target.names_cuda, None)
            self._places[target.names_cuda] = self._place(self._exits, python, self.settings, target)
        return Request(target, self._places[target.names_cuda], point)

    def each_torch(self, target: Target) -> Iterator[tuple[Target, Place]]:
        """One place after another, for a `--torch` that lists several."""
        for spec in self.settings.torch.split(",") if self.settings.torch else [None]:
            with self.on(target, replace(self.settings, torch=spec and spec.strip())) as found:
                yield found
