"""Finds the operator behind a wrong output, state or gradient."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

from compilecheck.protocol.events import Direction
from compilecheck.protocol.locating import Culprit, Drift
from compilecheck.worker.locate import buffers, pieces
from compilecheck.worker.locate.alone import Bench, Symptom
from compilecheck.worker.locate.findings import Group, Progress
from compilecheck.worker.locate.runs import Run

_REGIONS = 4
_ALONE = 3
_POINTS = 400
_BEFORE_INDUCTOR = ("aot_eager", "aot_eager_decomp_partition")
_GROWS = (
    "No single place is at fault: every kernel is close to eager on its own inputs, and the error grows as it goes."
)
_NOT_ALONE = "No part of the call's graphs was wrong when it was compiled again by itself."


class Search:
    def __init__(self, symptom: Symptom, deadline: float, known: Sequence[Culprit], progress: Progress) -> None:
        self._symptom, self._deadline, self._known, self._progress = symptom, deadline, known, progress

    def run(self, runs: list[Run], gradient: bool) -> None:
        progress = self._progress
        if not runs:
            progress.note = "The call ran no graph of torch.compile, and only such graphs can be searched."
            return
        if any("c10d" in str(node.target) for run in runs for node in run.graph.nodes):
            progress.note = "A graph of the call talks to other ranks, so it cannot be run again by itself."
            return
        grows, agrees = False, True
        regions: list[tuple[Bench, buffers.Region]] = []
        for run in (each for each in runs if each.graph.wrapper and each.inputs is not None):
            with contextlib.suppress(Exception):  # the slower way below needs no buffers
                comparison = buffers.Comparison(run)
                self._note_layers(run, comparison)
                found = comparison.regions()
                grows |= comparison.has_wrong_output and not found
                agrees &= not comparison.has_wrong_output
                bench = Bench(run, comparison.values, self._symptom, self._deadline)
                regions += [(bench, region) for region in found]
        # A forward graph may save a wrong value for backward, but its own results were judged right.
        regions.sort(key=lambda each: (each[1].faint, each[0].run.graph.is_backward != gradient))
        for bench, region in regions[:_REGIONS]:
            if self._recognise(bench, region) or self._narrow(bench, region.nodes, region.kernel):
                return
        for run in (each for each in runs if each.graph.backend is not None and each.inputs is not None):
            if self._before_inductor(run, gradient, with_own_backend=agrees):
                return
        progress.note = _GROWS if grows and not regions else _NOT_ALONE

    def _recognise(self, bench: Bench, region: buffers.Region) -> bool:
        """Whether the error arises on a line, and among operators, that were proved wrong before."""
        among = sorted(map(pieces.operator_of, region.nodes))
        places = {bench.run.scope.origin(node) for node in region.nodes}
        for culprit in self._known:
            if list(culprit.among) == among and culprit.origin in places:
                self._progress.known = culprit
                return True
        return False

    def _narrow(self, bench: Bench, nodes: list[Any], kernel: str | None = None, stage: str | None = None) -> bool:
        for each in bench.in_both_shapes():
            likely = [] if each.backward or len(nodes) < 2 else each.wrong_alone(nodes)[:_ALONE]
            for group in (*([node] for node in likely), nodes):
                if symptom := each.fails(group):
                    if len(group) > 1:
                        group = each.smallest(group)
                        symptom = each.fails(group) or symptom
                    self._progress.group = Group(each, group, symptom, kernel, stage, nodes)
                    return True
        return False

    def _before_inductor(self, run: Run, gradient: bool, with_own_backend: bool) -> bool:
        """Works on Dynamo's graph, and so sees the decompositions, autograd, and any backend of the user's."""
        nodes = pieces.operations(run.graph.nodes)
        bench = Bench(run, pieces.evaluate(run), self._symptom, self._deadline, gradient)
        bench.dynamic = pieces.is_dynamic(run.graph)
        for stage in _BEFORE_INDUCTOR:
            if (staged := replace(bench, backend=stage)).fails(nodes):
                return self._narrow(staged, nodes, stage=stage)
        return with_own_backend and self._narrow(bench, nodes)

    def _note_layers(self, run: Run, comparison: buffers.Comparison) -> None:
        named = ((run.scope.origin(node).module, error) for node, error in comparison.layers())
        for module, errors in itertools.groupby((pair for pair in named if pair[0]), itemgetter(0)):
            direction: Direction = "backward" if run.graph.is_backward else "forward"
            self._progress.layers.append(Drift(module, direction, max(error for _, error in errors)))
        while len(layers := self._progress.layers) > _POINTS:
            layers[:] = [max(layers[at : at + 2], key=lambda each: each.error) for at in range(0, len(layers), 2)]
