"""One run of one command: its runner, its oracle, its report, and the clean-up of all three."""

import contextlib
import datetime
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import compilecheck
from compilecheck.errors import UsageError
from compilecheck.report.model import Params, Report, Trial
from compilecheck.running import placement, trial_log
from compilecheck.running.oracle import Oracle
from compilecheck.running.placement import Place
from compilecheck.running.request import Request
from compilecheck.running.runner import LocalRunner, Runner
from compilecheck.settings import Settings
from compilecheck.targets import target as targets
from compilecheck.targets.target import Target


class Progress:
    """Hears what a run is doing. This one stays silent."""

    def step(self, text: str, trials: int | None = None) -> None: ...

    def trial(self, trial: Trial) -> None: ...


def new_report(action: str, command: str = "") -> Report:
    now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
    return Report(version=compilecheck.__version__, action=action, command=command, started=now)


class Session:
    def __init__(
        self,
        report: Report,
        settings: Settings,
        progress: Progress | None = None,
        log: Path | None = None,
        earlier_logs: Sequence[Path] = (),
    ) -> None:
        self.report, self.settings, self.progress = report, settings, progress or Progress()
        self._started = time.monotonic()
        self._exits = contextlib.ExitStack()
        self._places: dict[bool, Place] = {}
        self._log, self._earlier_logs = log, earlier_logs

    def __enter__(self) -> "Session":
        with self._exits as exits:
            self.runner = self._start_runner()
            exits.callback(self.runner.close)
            log = trial_log.TrialLog(self._log, self.report, self.settings.resume) if self._log else None
            if log:
                exits.callback(log.close)
            self.oracle = Oracle(
                self.runner, self.report, log, trial_log.reusable(self._earlier_logs), self.progress.trial
            )
            self.oracle.trials_left = self.settings.max_trials
            self.oracle.deadline = self.settings.budget and self._started + self.settings.budget
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._exits:
            self.oracle.close()  # first: no trial may start a worker after the runner has closed
        self.report.seconds = round(time.monotonic() - self._started, 2)

    def _start_runner(self) -> Runner:
        if not self.settings.ray:
            return LocalRunner(self.settings.jobs)
        from compilecheck.running.ray_runner import RayRunner

        return RayRunner(self.settings.ray, self.settings.jobs)

    def note(self, text: str) -> None:
        if text not in self.report.notes:
            self.report.notes.append(text)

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
    def on(self, target: Target, settings: Settings, build: Any = None) -> Iterator[tuple[Target, Place]]:
        """The target, fully known, and a warm place for it. Leaving frees the place's memory."""
        with contextlib.ExitStack() as stack:
            python = self._interpreter(stack, settings, target.names_cuda, build)
            where = self._place(stack, python, settings, target)
            if target.is_scenario:  # read on one core while the parent warms up on another
                guessed, target = (
                    target,
                    targets.with_scenario(target, placement.describe(self.runner, python, target)),
                )
                if guessed.names_cuda != target.names_cuda:
                    where = self._place(stack, python, settings, target)
            yield target, where

    def _place(self, stack: contextlib.ExitStack, python: str, settings: Settings, target: Target) -> Place:
        where = placement.choose(self.runner, python, settings, target.names_cuda)
        self.progress.step(f"starting torch {where.environment.torch}")
        stack.enter_context(self.runner.keeping_warm(where.recipe))
        return where

    def _interpreter(self, stack: contextlib.ExitStack, settings: Settings, names_cuda: bool, build: Any) -> str:
        if settings.torch is None:
            if settings.packages or settings.index:
                raise UsageError("--with and --index apply to an environment that --torch builds. Add --torch VERSION.")
            return placement.interpreter(settings.python)
        from compilecheck.builds import environments, index

        for_gpu = placement.wants_gpu(settings, names_cuda)
        self.progress.step(f"looking for torch {settings.torch}")
        build = (
            build
            or environments.already_built(settings)
            or index.Index(settings.index, for_gpu).resolve(settings.torch)
        )
        return stack.enter_context(environments.using(build, settings.packages, for_gpu, self.progress.step))

    def open(self, name: str, params: dict[str, list[Any]], args: Sequence[str] = ()) -> Request:
        """A request for the target's own point, good until the session ends."""
        if "," in (self.settings.torch or ""):
            raise UsageError("This command takes one --torch. To compare several, use sweep or bisect --versions.")
        target = targets.read(name, tuple(args))
        self.report.target = target.name
        target, where = self._exits.enter_context(self.on(target, self.settings))
        return Request(target, where, target.point(params))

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

    def note_if_fixed(self, request: Request) -> None:
        """Say so when a scenario that is about a known bug passes at the point, and in the way, that shows it."""
        entry = self.oracle.catalogue.named(request.target.known)
        environment, settings, own = request.place.environment, request.place.settings, request.target.point({})
        trials = [trial for trial in self.report.trials if trial.environment == environment.id]
        if not entry or settings.compile_options or request.target.names_cuda == (environment.device == "cpu"):
            return
        if any(trial.failed for trial in trials) or not any(t.params == own and t.status == "pass" for t in trials):
            return
        if self.report.action != "nightly" and entry.seen_on and not environment.torch.startswith(entry.seen_on):
            self.note(
                f"The bug that this scenario is about does not show on torch {environment.torch}. It is known on "
                f"{entry.affects}. To see it, add --torch {entry.seen_on}."
            )
