"""The results of one run of Inductor's code, and its twin's in the several ways that judging them can need."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from compilecheck.worker.compare import measures, memory, samples
from compilecheck.worker.compare.draws import Draw
from compilecheck.worker.compare.evidence import Evidence
from compilecheck.worker.compare.kernels import operators
from compilecheck.worker.compare.kernels.inputs import Inputs
from compilecheck.worker.compare.kernels.playback import Playback
from compilecheck.worker.compare.kernels.recorder import Exchange, KernelRun
from compilecheck.worker.compare.kernels.twin import Twin, Variant
from compilecheck.worker.compare.results import GRADIENT, OUTPUT, Results
from compilecheck.worker.compare.schedule import CallRecord
from compilecheck.worker.compare.surroundings import CannotReplay
from compilecheck.worker.compare.tensor_copies import is_plain
from compilecheck.worker.hooks.graph_runs import Graph

_WHOLE = 1 << 16  # a larger result is judged by a sample, since a graph may have thousands
_BLOCKS = 1 << 13
_OTHER_SEEDS = range(1, 9)


class KernelEvidence(Evidence):
    """`got` and every run hold the same elements of each result: the first run of the twin chooses them."""

    def __init__(
        self,
        graph: Graph,
        inputs: Inputs,
        recording: KernelRun,
        outputs: Sequence[Any],
        record: CallRecord,
        plain: Variant,
    ) -> None:
        super().__init__(record.rounding, _float_dtypes(graph), graph.is_backward)
        self._graph, self._inputs, self._recording = graph, inputs, recording
        self._order: list[Exchange] = []
        self._in_main_memory = False
        self._names: dict[str, str] = {}
        self._outputs: dict[Any, list[tuple[str, Any]]] = {}
        for at, (node, value) in enumerate(zip(graph.nodes[-1].args[0], outputs)):
            if isinstance(node, torch.fx.Node) and isinstance(value, torch.Tensor):
                self._note_output(at, node, value)
        self.got = Results()
        self.draws: list[Draw] = []
        self._plain = plain
        self.eager = self._run(self._plain)
        self.is_random = bool(self.draws)

    def distance(self) -> float:
        """Between the kernels' results and the twin's."""
        return self._between(self.got, self.eager)

    def _between(self, first: Results, second: Results) -> float:
        total = 0.0
        for path, eager in self.eager.items():
            ours, theirs = first.get(path), second.get(path)
            if ours is None or theirs is None or not is_plain(eager):
                continue
            if eager.numel() and ours.shape == theirs.shape:
                total += measures.norm(ours.double() - theirs.double()) / (measures.norm(eager.double()) or 1)
        return total

    def _note_output(self, at: int, node: Any, value: torch.Tensor) -> None:
        graph, path = self._graph, f"{OUTPUT}[{at}]"
        made_by = operators.viewed(node)
        what = str(made_by.target).removesuffix(".default") if made_by.op == "call_function" else "an input"
        if made_by.op == "placeholder" and graph.nodes.index(made_by) in self._inputs.changing:
            return  # it is compared as that input, once all writes to it are done
        if graph.is_backward:
            path, name = GRADIENT + path, f"gradient {at} of the graph"
        elif graph.visible is None or at in graph.visible:
            name = f"result {at} of the graph"
        elif made_by.op == "placeholder" or operators.is_library_extra(node):
            return
        else:
            name = "an intermediate result"
            self.internal.add(path)
        self._names[path] = f"{name} ({what})"
        self._outputs.setdefault(node, []).append((path, value))

    def shown(self, path: str) -> str:
        return self._names.get(path) or self._names[GRADIENT + path]

    def _run(self, variant: Variant) -> Results:
        try:
            return self._run_twin(variant)
        except Exception as error:
            if self._in_main_memory or not memory.has_run_out(error):
                raise
        self._in_main_memory = True
        return self._run_twin(variant)

    def _run_twin(self, variant: Variant) -> Results:
        results = Results()

        def keep_outputs(node: Any, value: Any) -> None:
            for path, got in self._outputs.get(node, ()):
                self._keep(results, path, got, value)

        def keep_sent(what: str, got: torch.Tensor, value: torch.Tensor) -> None:
            path = f"{GRADIENT if self._graph.is_backward else ''}{OUTPUT}[{what}]"
            self._names[path] = what
            self.internal.add(path)
            self._keep(results, path, got, value)

        playback = Playback(self._recording, self._order, keep_sent)
        twin = Twin(self._graph, self._inputs, playback, variant, self._in_main_memory)
        twin.run(keep_outputs)
        for at, got in self._inputs.written.items():
            self._names[f"input {at}"] = f"input {at} of the graph"
            self._keep(results, f"input {at}", got, twin.inputs[at])
        if variant is self._plain:
            self.draws = twin.draws
        return results

    def _keep(self, results: Results, path: str, got: torch.Tensor, value: torch.Tensor) -> None:
        if not (is_plain(got) and is_plain(value)) or got.shape != value.shape or got.numel() <= _WHOLE:
            self.got[path], results[path] = got.detach(), value.to(got.device, copy=True)
            return
        if got.is_complex() and value.is_complex():
            got, value = torch.view_as_real(got), torch.view_as_real(value)
        if path not in self.samples:
            # The share of an integer result that differs is told only by an even sample.
            is_counted = path in self.internal and not got.is_floating_point()
            self.samples[path] = samples.evenly(got, _WHOLE) if is_counted else samples.worst(got, value, _BLOCKS)
            self.got[path] = self.samples[path].of(got.detach()).cpu()
        results[path] = self.samples[path].of(value).cpu()

    def _attempt_variant(self, variant: Variant) -> Results:
        try:
            return self._run(variant)
        except (Exception, CannotReplay) as error:  # not every graph runs in float64, or under a dispatch mode
            if memory.has_run_out(error):
                raise
            return Results()

    def _attempt(self, mode: Any) -> Results:
        return self._attempt_variant(replace(self._plain, mode=mode))

    @functools.cached_property
    def filled(self) -> list[Results]:
        allocates = any(operators.name(node).startswith(("empty", "new_empty")) for node in self._graph.nodes)
        return super().filled if allocates else []

    @functools.cached_property
    def float64(self) -> Results:
        return self._attempt_variant(replace(self._plain, wide=True))

    @functools.cached_property
    def reseeded(self) -> list[Results]:
        runs = [self._attempt_variant(replace(self._plain, other_states=True, other_seeds=n)) for n in _OTHER_SEEDS]
        fitting = runs[:1] if self._could_be_one_of(runs) else []
        if any(draw.state for draw in self.draws):
            fitting.append(self._attempt_variant(replace(self._plain, other_states=True)))
        return fitting

    def _could_be_one_of(self, runs: list[Results]) -> bool:
        """With other numbers, the kernels would be as far from the twin as both are from any of these runs."""
        own = self.distance()
        for side in (self.eager, self.got):
            distances = [self._between(side, run) for run in runs]
            margin = 2 * (max(distances) - min(distances))
            if all(runs) and (own < min(distances) - margin or own > max(distances) + margin):
                return False
        return True


def _float_dtypes(graph: Graph) -> list[torch.dtype]:
    values = [operators.example(node) for node in graph.nodes]
    return list({each.dtype for each in values if isinstance(each, torch.Tensor) and each.is_floating_point()})
