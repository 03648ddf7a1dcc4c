"""Finds the interpreter and the device for a target, and keeps a parent warm there."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from compilecheck.diagnose.progress import Progress
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.protocol.answers import Installed
from compilecheck.protocol.jobs import Identify
from compilecheck.report.model import Params
from compilecheck.running import placement
from compilecheck.running.connection import WorkerSpec
from compilecheck.running.placement import Place
from compilecheck.running.request import Request
from compilecheck.running.runner import Runner
from compilecheck.settings import Settings
from compilecheck.targets.scenario import Scenario
from compilecheck.targets.target import Target

if TYPE_CHECKING:
    from compilecheck.builds.index import Index


@dataclass
class Places:
    _runner: Runner
    _settings: Settings
    _progress: Progress
    _note: Callable[[str], None]
    _warn_first: Callable[[str], None]
    _exits: contextlib.ExitStack  # the run's end closes it
    _kept: dict[bool, Place] = field(default_factory=dict)  # by whether the target names CUDA

    @contextlib.contextmanager
    def on(self, target: Target, settings: Settings, torch_build: Any = None) -> Iterator[tuple[Target, Place]]:
        """The target, fully known, and a warm place for it. Leaving frees the place's memory."""
        with contextlib.ExitStack() as stack:
            python = self._interpreter(stack, settings, target, torch_build)
            if settings.torch or settings.python:
                target = target.under(python)
            else:
                python = placement.own_interpreter(self._runner, target) or python
            where = self._place(stack, python, settings, target)
            if isinstance(target, Scenario):  # read on one core while the parent warms up on another
                guessed, target = target, target.described(placement.describe(self._runner, python, target, settings))
                if guessed.names_cuda != target.names_cuda:
                    where = self._place(stack, python, settings, target)
            yield target, where

    def _place(self, stack: contextlib.ExitStack, python: str, settings: Settings, target: Target) -> Place:
        where = placement.choose(self._runner, python, settings, target)
        # On a GPU each trial loads the samples itself: loading them starts the driver, which no fork survives.
        if isinstance(target, Scenario) and target.draws_on_op_db and not where.device.takes_gpu:
            where = replace(where, spec=replace(where.spec, op_db=True))
        if where.replaces_gpu and settings.device != "auto":
            self._warn_first(
                f"There is no GPU that torch can use here, so this runs on the {where.environment.place} in its place."
            )
        if where.replaces_gpu and settings.device == "auto":
            self._note(
                f"The target names CUDA and there is no GPU, so the {where.environment.place} is checked. "
                "To check the CPU instead, add --device cpu."
            )
        if settings.device == "auto" and not where.device.generates_cuda and target.may_choose_cuda:
            self._note(
                "The command's code names CUDA, but there is no GPU, so the CPU is checked. "
                "To check CUDA on a simulated GPU instead, add --gpu-profile h100."
            )
        self._progress.step(
            "starting the command" if target.own_process else f"starting torch {where.environment.torch}"
        )
        stack.enter_context(self._runner.keeping_warm(where.spec))
        return where

    def _interpreter(self, stack: contextlib.ExitStack, settings: Settings, target: Target, wanted: Any) -> str:
        if settings.torch is None:
            if settings.packages or settings.index:
                raise UsageError("--with and --index apply to an environment that --torch builds. Add --torch VERSION.")
            return placement.interpreter(settings.python)
        from compilecheck.builds import environments

        for_gpu, say = placement.wants_gpu(settings, target.names_cuda), self._progress.step
        own = placement.own_interpreter(self._runner, target) or placement.interpreter(None)
        installed = self._installed(own, settings, for_gpu)
        say(f"looking for torch {settings.torch}")
        if settings.torch == installed:
            return own
        if not (wanted := wanted or environments.already_built(settings)):
            with self.index(settings, target.names_cuda) as index:
                wanted = index.resolve(settings.torch)
        if str(wanted) == installed and not wanted.version.local:
            return own
        python = stack.enter_context(environments.using(wanted, settings.packages, for_gpu, say))
        python, notes = environments.with_own_packages(python, wanted, settings.packages, own, say)
        for note in notes:
            self._note(note)
        return python

    def _installed(self, python: str, settings: Settings, for_gpu: bool) -> str | None:
        """The version of the user's own torch, if that can stand for a build of the same version."""
        if settings.packages or settings.index or settings.ray:
            return None
        with contextlib.suppress(UsageError, NoVerdict):
            found = placement.ask(self._runner, python, Identify(), Installed)
            return found.torch.partition("+")[0] if found.cuda or not for_gpu else None
        return None

    @contextlib.contextmanager
    def index(self, settings: Settings, names_cuda: bool) -> Iterator["Index"]:
        """Where builds are looked up. The user hears at once if it has less than they asked for."""
        from compilecheck.builds.index import Index

        index = Index(settings.index, placement.wants_gpu(settings, names_cuda), bool(settings.gpu_profile))
        yield index
        for note in index.notes:
            self._warn_first(note)

    def keep_warm(self, spec: WorkerSpec) -> None:
        """From now until the run ends."""
        self._exits.enter_context(self._runner.keeping_warm(spec))

    def request_for(self, target: Target, point: Params) -> Request:
        """For a target that is fully known already. Its place stays warm until the run ends."""
        if target.names_cuda not in self._kept:
            python = self._interpreter(self._exits, self._settings, target, None)
            self._kept[target.names_cuda] = self._place(self._exits, python, self._settings, target)
        return Request(target, self._kept[target.names_cuda], point)

    def each_torch(self, target: Target) -> Iterator[tuple[Target, Place]]:
        """One place after another, for a `--torch` that lists several."""
        for settings in self.settings_for_each_torch():
            with self.on(target, settings) as found:
                yield found

    def settings_for_each_torch(self) -> list[Settings]:
        listed = self._settings.torch
        return (
            [replace(self._settings, torch=each.strip()) for each in listed.split(",")] if listed else [self._settings]
        )
