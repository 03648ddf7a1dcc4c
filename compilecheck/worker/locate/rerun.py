"""Runs one of Inductor's graphs once more, kernels and twin, as the kernels level ran it.

Both get the random numbers of the first run, and what the other ranks sent then. Neither talks to a rank.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from compilecheck.worker.compare import generators, rules
from compilecheck.worker.compare.context import is_distributed
from compilecheck.worker.compare.kernels import operators
from compilecheck.worker.compare.kernels.evidence import KernelEvidence
from compilecheck.worker.compare.kernels.inputs import Inputs
from compilecheck.worker.compare.kernels.playback import Playback
from compilecheck.worker.compare.kernels.recorder import tensors_in
from compilecheck.worker.compare.kernels.twin import Substitute, Twin, Variant, unchanged
from compilecheck.worker.compare.schedule import CallRecord
from compilecheck.worker.locate import kernels
from compilecheck.worker.locate.runs import GraphRun, copies


class _ForKernels(Playback):
    """Generated code waits for its collectives, and expects their results on its own device."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operators.is_wait(op):
            return args[0]
        result = super().__torch_dispatch__(op, types, args, kwargs)
        if not (operators.is_foreign(op) and (given := tensors_in(args))):
            return result
        return pytree.tree_map_only(torch.Tensor, lambda each: each.to(given[0].device), result)


class Rerun:
    def __init__(self, run: GraphRun, after_kernel: Callable[[kernels.Launch, dict[str, Any]], None]) -> None:
        self._run, given = run, copies(run.inputs or [])
        self._inputs = Inputs(run.graph, given, in_main_memory=False)
        self.values: dict[Any, Any] = {}  # the twin's, for each node
        self.sent: dict[Any, torch.Tensor] = {}  # what the kernels handed to a collective or a custom operator
        # The twin comes first, since it raises if a collective was not recorded.
        self.run_twin(lambda node, value: self.values.setdefault(node, value), self._note_sent)
        playback = _ForKernels(run.recording, [], lambda *_: None) if is_distributed() else contextlib.nullcontext()
        following = kernels.following(run.graph, lambda _: None, after_kernel)
        with run.as_it_ran(), generators.at(run.recording.before), playback, following:
            self.outputs = run.graph.wrapper.call(given)
        self.written = {run.graph.nodes[at]: value for at, value in self._inputs.written.items()}  # for each input
        self.values |= dict(zip(run.graph.nodes, self._inputs.values))
        self.values |= {node: run.graph.constants[node.target] for node in run.graph.nodes if node.op == "get_attr"}

    def _note_sent(self, what: str, theirs: torch.Tensor, ours: torch.Tensor) -> None:
        if node := next((node for node, value in reversed(self.values.items()) if value is ours), None):
            self.sent[node] = theirs.to(ours.device)

    def run_twin(self, substitute: Substitute, sent: Callable[..., None] = lambda *_: None) -> None:
        def on_its_device(node: Any, value: Any) -> Any:
            maker, traced = operators.viewed(node), operators.example(node)
            was_played_back = operators.is_foreign(operators.unwrapped(maker.target, maker.args)[0])
            moves = was_played_back and torch.is_tensor(value) and torch.is_tensor(traced)
            return substitute(node, value.to(traced.device) if moves else value)

        run, variant = self._run, Variant(rounds=self._run.rounds, substitute=on_its_device)
        with run.as_it_ran():
            Twin(run.graph, self._inputs, Playback(run.recording, [], sent), variant, False).run(lambda *_: None)

    def is_wrong(self, tolerance: rules.Tolerance, substitute: Substitute = unchanged) -> bool:
        """By the rules of every verdict."""
        run, plain = self._run, Variant(rounds=self._run.rounds, substitute=substitute)
        with run.as_it_ran():
            evidence = KernelEvidence(run.graph, self._inputs, run.recording, self.outputs, CallRecord(), plain)
            return rules.first_mismatch(evidence.got, evidence, tolerance) is not None
