"""Watches the rerun of a failing trial, and looks for the culprit before the process ends."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import NoReturn

import torch

from compilecheck.protocol.faults import Blame
from compilecheck.protocol.locating import Culprit, Locate, Located, Locating, Origin
from compilecheck.protocol.outcomes import CompiledError, Mismatch, Outcome, Overflow
from compilecheck.worker import channel
from compilecheck.worker.compare.context import is_distributed
from compilecheck.worker.compare.observer import Observer
from compilecheck.worker.compare.surroundings import CannotReplay
from compilecheck.worker.locate import (
    alone,
    custom_operators,
    errors,
    packages,
    parting,
    passes,
    pieces,
    recording,
    traits,
    wrong_values,
)
from compilecheck.worker.locate.alone import PieceTester, Symptom
from compilecheck.worker.locate.findings import FoundSoFar, Group, recognised
from compilecheck.worker.locate.runs import GraphRun, Runs
from compilecheck.worker.patches import Patches

_OTHER_STRIDES = "torch.compile does not promise eager's strides. Use reshape in place of view, or make a copy."


def install(patches: Patches, observer: Observer) -> list[Runs]:
    """Returns the listeners that must hear of each graph."""
    locators = [_Locator(observer, probe) for probe in observer.job.probes if isinstance(probe, Locate)]
    for locator in locators:
        patches.enter_context(channel.before_finish(locator.finishing))
        passes.install(patches, locator.runs)
    return [locator.runs for locator in locators]


def _end_only_the_piece(outcome: Outcome) -> NoReturn:
    raise alone.ProcessEnded(outcome)


class _Locator:
    def __init__(self, observer: Observer, wanted: Locate) -> None:
        self._observer, self._wanted, self._device = observer, wanted, observer.device
        self.runs = Runs(wanted, observer, self._before_run)
        observer.share_twins(self.runs.twin_ran)

    def finishing(self, outcome: Outcome) -> None:
        if not isinstance(outcome, Mismatch | CompiledError | Overflow) or self._wanted.expect in ("crash", "strides"):
            return
        if self._observer.has_blamed_a_branch:  # no operator is at fault then
            return
        channel.send(Locating(outcome))
        if isinstance(outcome, Mismatch) and self._wanted.trait:
            self._search(self._find_trait, self.runs.kept, self._wanted.trait)
        elif isinstance(outcome, Mismatch):
            self._search(self._find_wrong_value, outcome.discrepancy.part == "gradient")
        elif isinstance(outcome, Overflow):
            self._search(self._narrow, self.runs.kept[-1:], alone.overflows(self._device.settle), True)
        else:
            # The latest error, as the innermost graph met it first. torch recovers from some earlier ones.
            failed = [run for run in self.runs.kept if run.error]
            failed = sorted((run for run in failed if run.scope is failed[-1].scope), key=lambda run: not run.parent)
            self._search(self._narrow, failed, alone.raises(outcome.traceback))

    def _before_run(self, run: GraphRun) -> None:
        """The process of a command tells us neither of a crash nor of an error in its own code."""
        if self._wanted.expect == "crash" and run.graph.wrapper and (crashed := errors.crashing(run)):
            self._search(self._narrow, [crashed], alone.crashes, True)
        elif self._wanted.expect == "strides" and run.graph.backend is not None:
            self.runs.paused = self._search(self._find_trait, [run], "strides")

    def _find_trait(self, progress: FoundSoFar, deadline: float, runs: list[GraphRun], trait: str) -> None:
        progress.call = self._wanted.first_call
        progress.group = next(filter(None, (traits.narrow(run, trait, deadline) for run in runs)), None)
        if progress.group and trait == "strides":
            channel.send(Blame(None, _OTHER_STRIDES))
        self._check_custom_operators(progress, runs, backward=False)

    def _find_wrong_value(self, progress: FoundSoFar, deadline: float, gradient: bool) -> None:
        progress.call = self._wanted.first_call
        search = wrong_values.ValueSearch(self._observer.job, deadline, self._wanted.known, progress)
        call = self._observer.wrong_as_a_whole
        if call and (packaged := packages.run_of(call, progress.call)):
            search.in_exported(packaged)
            return
        search.run(self.runs.kept, gradient)
        self._check_custom_operators(progress, self.runs.kept, gradient)
        if call and not (progress.group or progress.known):
            with contextlib.suppress(Exception, CannotReplay):
                if blame := parting.blame(call, self.runs.kept):
                    channel.send(blame)

    def _check_custom_operators(self, progress: FoundSoFar, runs: list[GraphRun], backward: bool) -> None:
        """A breach is to blame unless the search has shown the failure without any operator of the program's."""
        group = progress.group if progress.group and progress.group.proved else None
        if is_distributed() or progress.known or (group and all(map(pieces.is_torchs, group.nodes))):
            return
        strides_count = group is not None or self._wanted.expect != "mismatch"
        for run in dict.fromkeys(each.parent or each for each in runs):
            if run.graph.backend is None or run.inputs is None:
                continue
            for breach in custom_operators.breaches(run, backward):
                if strides_count or not breach.is_of_strides:
                    channel.send(Blame("program", breach.cause))
                    origin = run.scope.origin(breach.node) if breach.node else Origin()
                    progress.known = Culprit([breach.operator], [breach.operator], origin, "declaration", True, "")
                    progress.group = None
                    return

    def _narrow(
        self, progress: FoundSoFar, deadline: float, runs: list[GraphRun], symptom: Symptom, in_a_kernel: bool = False
    ) -> None:
        if not runs:
            progress.note = "It did not come from a graph that Dynamo or Inductor was compiling or running."
            return
        first = runs[0]
        progress.call = first.scope.call
        works = self._device_works()
        if (in_a_kernel or not works) and first.launch and (nodes := errors.launched(first)):
            if known := recognised(self._wanted.known, first, nodes):
                progress.known = known
                return
            tester, kernel = PieceTester(first, pieces.MadeUp(first.graph), symptom, deadline), first.launch.kernel
            progress.group = Group(tester, nodes, "crash", kernel, proved=False, in_place=works, launched=nodes)
        if not works:  # nothing more can be run
            return
        groups = (errors.narrow(run, symptom, deadline) for run in runs)
        progress.group = next(filter(None, groups), progress.group)
        progress.note = "No part of the graph failed in the same way when it was compiled again by itself."
        self._check_custom_operators(progress, runs, first.graph.is_backward)
        if not (progress.group or progress.known) and (line := errors.line_named_by(first)):
            channel.send(Blame(None, line=line))

    def _device_works(self) -> bool:
        try:
            self._device.settle()
        except RuntimeError:
            return False
        return True

    def _search(self, find: Callable[..., None], *args: object) -> bool:
        """Whether it found a culprit. A new thread is free of the failing call's modes, and of its exception."""
        self.runs.paused = True
        card = torch.cuda.current_device() if torch.cuda.is_initialized() else -1
        progress = FoundSoFar()
        thread = threading.Thread(target=self._report, args=(lambda *first: find(*first, *args), progress, card))
        with channel.before_finish(_end_only_the_piece):
            thread.start()
            thread.join()
        return bool(progress.group or progress.known)

    def _report(self, find: Callable[[FoundSoFar, float], None], progress: FoundSoFar, card: int) -> None:
        culprit = None
        with torch.cuda.device(card), torch.compiler.set_stance("default"), self._observer.looking_away():
            try:
                find(progress, time.monotonic() + self._wanted.seconds)
            except alone.OutOfTime:
                progress.note = f"The search for the culprit was given up after {self._wanted.seconds:.0f} seconds."
            except (Exception, alone.ProcessEnded, CannotReplay) as error:
                why = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
                progress.note = f"The call's graphs could not be run again by themselves ({why})."
            with contextlib.suppress(Exception):
                culprit = progress.group.culprit() if progress.group else progress.known
            channel.send(Located(progress.call, culprit, None if culprit else progress.note, progress.layers))
            if progress.group and progress.group.proved and progress.group.is_promised and self._wanted.record_in:
                # Without a recording, the diagnoses work on the program itself.
                with contextlib.suppress(Exception, alone.ProcessEnded):
                    channel.send(recording.record(progress.group, self._wanted.record_in))
