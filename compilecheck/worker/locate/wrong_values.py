"""Finds the operator behind a wrong output, state or gradient."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from compilecheck.protocol.events import Direction
from compilecheck.protocol.faults import Blame
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.locating import Culprit, Drift
from compilecheck.worker import channel
from compilecheck.worker.compare.rules import Tolerance
from compilecheck.worker.compare.surroundings import CannotReplay
from compilecheck.worker.locate import alone, buffers, parting, pieces, ranks
from compilecheck.worker.locate.alone import PieceTester
from compilecheck.worker.locate.findings import FoundSoFar, Group, recognised
from compilecheck.worker.locate.runs import GraphRun

_REGIONS = 4
_ALONE = 3
_POINTS = 400
_GROWS = "No single place stands out: every kernel is close to eager on its own inputs. The error may grow as it goes."
_NOT_ALONE = "No part of the call's graphs was wrong when it was compiled again by itself."
_REUSED = "For the new graph, torch reused code that it had cached for an earlier call, with another value here."


@dataclass
class _Suspect:
    """A run whose kernels are wrong by the rules of every verdict."""

    comparison: buffers.BufferComparison
    tester: PieceTester
    regions: list[buffers.Stretch]

    def in_both_layouts(self) -> list[PieceTester]:
        """Eager's first, which makes a plainer reproducer."""
        real = self.comparison.as_laid_out()
        return [self.tester, replace(self.tester, values=real)] if real else [self.tester]


class ValueSearch:
    def __init__(self, job: Job, deadline: float, known: Sequence[Culprit], progress: FoundSoFar) -> None:
        self._symptom, self._tolerance = alone.differs(job), Tolerance(job.rtol, job.atol)
        self._deadline, self._known, self._progress = deadline, known, progress

    def run(self, runs: list[GraphRun], gradient: bool) -> None:
        progress = self._progress
        if not runs:
            progress.note = "The call ran no graph of torch.compile, and only such graphs can be searched."
            return
        for run in (each for each in runs if each.wrong_draw):  # a twin repeats the numbers, and so cannot show this
            nodes = [node for node in run.graph.nodes if node.name == run.wrong_draw]
            progress.group = Group(PieceTester(run, {}, self._symptom, self._deadline), nodes, "values", proved=False)
            return
        suspects = list(self._suspects(runs))
        # A forward graph may save a wrong value for backward, but its own results were judged right.
        suspects.sort(key=lambda each: each.tester.run.graph.is_backward != gradient)
        if self._among_kernels(suspects) or any(map(self._in_place, suspects)):
            return
        if any(ranks.talks(run.graph) for run in runs):
            progress.note = (
                "No wrong kernel was found, and Dynamo's graph talks to other ranks, so it cannot run alone."
            )
            return
        for run in (each for each in runs if each.graph.backend is not None and each.inputs is not None):
            if self._before_inductor(run, gradient, with_own_backend=not suspects):
                return
        if not suspects and any(map(self._lowered_otherwise, runs)):
            return
        progress.note = _GROWS if suspects and not any(each.regions for each in suspects) else _NOT_ALONE

    def in_exported(self, run: GraphRun) -> None:
        tester = PieceTester(run, pieces.evaluate(run), self._symptom, self._deadline)
        if not self._narrow(tester, pieces.operations(run.graph.nodes)):
            self._progress.note = "The package's graph was right when torch.compile's Inductor compiled it."

    def _suspects(self, runs: list[GraphRun]) -> Iterator[_Suspect]:
        for run in (each for each in runs if each.graph.wrapper and each.inputs is not None):
            with contextlib.suppress(Exception, CannotReplay):  # the slower way needs no buffers
                comparison = buffers.BufferComparison(run, self._tolerance)
                self._note_layers(run, comparison)
                if comparison.is_wrong():
                    tester = PieceTester(run, comparison.values, self._symptom, self._deadline)
                    yield _Suspect(comparison, tester, comparison.regions())

    def _among_kernels(self, suspects: list[_Suspect]) -> bool:
        regions = [(suspect, region) for suspect in suspects for region in suspect.regions]
        for suspect, region in sorted(regions, key=lambda each: each[1].faint)[:_REGIONS]:
            if self._recognise(suspect.tester, region):
                return True
            if any(self._narrow(tester, region.nodes, region.kernel) for tester in suspect.in_both_layouts()):
                return True
        return False

    def _in_place(self, suspect: _Suspect) -> bool:
        """For an error that needs more of the graph: a fusion, a layout, or memory that is used again."""
        if not suspect.regions or not (region := suspect.comparison.decisive(suspect.regions)):
            return False
        tester, nodes = suspect.in_both_layouts()[-1], region.nodes
        # It is kept at once, and so also if the time runs out.
        group = Group(tester, nodes, "values", region.kernel, suspects=nodes, proved=False, in_place=True)
        self._progress.group = group
        if (lenient := replace(tester, symptom=alone.strays)).fails(nodes):
            group.named = lenient.smallest(nodes)
        wider = pieces.with_neighbours(tester.run.graph, nodes)
        for each in tester.in_both_shapes():
            if each.fails(wider):
                needed = each.smallest(wider)
                if not set(nodes).isdisjoint(needed):
                    self._progress.group = replace(group, tester=each, nodes=needed, proved=True, in_place=False)
                break
        return True

    def _recognise(self, tester: PieceTester, region: buffers.Stretch) -> bool:
        self._progress.known = recognised(self._known, tester.run, region.nodes)
        return self._progress.known is not None

    def _narrow(
        self, tester: PieceTester, nodes: list[Any], kernel: str | None = None, stage: str | None = None
    ) -> bool:
        for each in tester.in_both_shapes():
            likely = [] if each.backward or len(nodes) < 2 else each.wrong_alone(nodes)[:_ALONE]
            for group in (*([node] for node in likely), nodes):
                if symptom := each.fails(group):
                    if len(group) > 1:
                        group = each.smallest(group)
                        symptom = each.fails(group) or symptom
                    self._progress.group = Group(each, group, symptom, kernel, stage, nodes)
                    return True
        return False

    def _before_inductor(self, run: GraphRun, gradient: bool, with_own_backend: bool) -> bool:
        """Works on Dynamo's graph, and so sees the decompositions, autograd, and any backend of the user's."""
        nodes = pieces.operations(run.graph.nodes)
        tester = PieceTester(run, pieces.evaluate(run), self._symptom, self._deadline, gradient)
        tester.dynamic = pieces.is_dynamic(run.graph)
        for stage in alone.BEFORE_INDUCTOR:
            if (staged := replace(tester, backend=stage)).fails(nodes):
                return self._narrow(staged, nodes, stage=stage)
        return with_own_backend and self._narrow(tester, nodes)

    def _lowered_otherwise(self, run: GraphRun) -> bool:
        """For right kernels of a wrong graph, where compiling again gives a right one."""
        if run.graph.is_backward or run.inputs is None or not (node := parting.lowered_otherwise(run)):
            return False
        assert run.parent
        is_new = run.parent.graph.was_lowered
        tester = PieceTester(run.parent, {}, self._symptom, self._deadline)
        self._progress.group = Group(tester, [node], "values", proved=False, in_place=is_new)
        if not is_new:
            channel.send(Blame(None, _REUSED))
        return True

    def _note_layers(self, run: GraphRun, comparison: buffers.BufferComparison) -> None:
        named = ((run.scope.origin(node).module, error) for node, error in comparison.layers())
        for module, errors in itertools.groupby((pair for pair in named if pair[0]), itemgetter(0)):
            direction: Direction = "backward" if run.graph.is_backward else "forward"
            self._progress.layers.append(Drift(module, direction, max(error for _, error in errors)))
        while len(layers := self._progress.layers) > _POINTS:
            layers[:] = [max(layers[at : at + 2], key=lambda each: each.error) for at in range(0, len(layers), 2)]
