"""Compares each run of Inductor's code with its twin, by whatever route it was compiled and on whatever rank."""

import contextlib
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from compilecheck.protocol.caches import RandomKernels
from compilecheck.protocol.events import Direction
from compilecheck.protocol.outcomes import Outcome
from compilecheck.worker import channel
from compilecheck.worker.compare import generators, rules
from compilecheck.worker.compare.backward import BackwardPasses
from compilecheck.worker.compare.context import Context, Objection, Visit
from compilecheck.worker.compare.draws import GraphDraws
from compilecheck.worker.compare.kernels import operators, randomness
from compilecheck.worker.compare.kernels.evidence import KernelEvidence
from compilecheck.worker.compare.kernels.inputs import Inputs
from compilecheck.worker.compare.kernels.recorder import KernelRun, Recorder
from compilecheck.worker.compare.kernels.twin import Variant, undisturbed
from compilecheck.worker.compare.schedule import CallRecord, shape_of
from compilecheck.worker.compare.surroundings import CannotReplay, reason_for
from compilecheck.worker.hooks.graph_runs import Graph

_UNNAMED = "a compiled graph"
_MOST_AWAITED = 4096  # forward runs whose backward run may still come


@dataclass
class _Known:
    """What is known of one graph."""

    record: CallRecord
    is_random: bool
    is_foreign: bool
    ways: list[tuple[bool, bool]]  # in which its kernels may round random numbers and their thresholds
    was_right: bool = False  # the last time that it was judged
    first_recordings: dict[Any, KernelRun] = field(default_factory=dict)  # for each shape, without the exchanges


@dataclass
class _Forward:
    """A run that made a node of autograd."""

    visit: Visit
    comparison: Callable[[], Any]  # weakly, the innermost one around it
    seeds: dict[str, int] = field(default_factory=dict)  # of its random nodes, if it was compared


class KernelLevel:
    def __init__(self, context: Context, passes: BackwardPasses) -> None:
        self._context, self._passes = context, passes
        self._known: weakref.WeakKeyDictionary[Graph, _Known] = weakref.WeakKeyDictionary()
        self._forwards: OrderedDict[int, _Forward] = OrderedDict()  # by the number of that node

    def run(self, graph: Graph, inputs: Sequence[Any], proceed: Callable[[], Any]) -> Any:
        context = self._context
        if graph.is_backward:
            node = torch._C._current_autograd_node()
            forward = self._forwards.get(node._sequence_nr() if node else -1)
            forward = forward or _Forward(Visit(context.tallies.now.calls, _UNNAMED, "none"), lambda: None)
            self._passes.went_through_compiled_code()
            return self._run(graph, inputs, proceed, forward, self._passes.checker(forward.comparison()))
        if context.current.visit is None and context.is_idle:
            with context.visit(_UNNAMED), context.turns.running("compiled", "compiled"):
                context.tallies.count(graphs=graph not in self._known)  # Dynamo has not counted it
                return self.run(graph, inputs, proceed)
        if context.current.visit is None:
            return proceed()
        forward = self._forward(None if graph.is_inference else torch.autograd._get_sequence_nr() - 1)
        return self._run(graph, inputs, proceed, forward, context.current.comparison)

    def await_backward(self, proceed: Callable[[], Any]) -> Any:
        """Surrounds a run of one of Dynamo's graphs, whose backward half may have kernels although this has none."""
        if self._context.current.visit and torch.is_grad_enabled():
            self._forward(torch.autograd._get_sequence_nr())
        return proceed()

    def _forward(self, node: int | None) -> _Forward:
        visit, above = self._context.current.visit, self._context.current.comparison
        assert visit
        forward = _Forward(visit, weakref.ref(above) if above else lambda: None)
        if node is not None:
            self._forwards[node] = forward
            if len(self._forwards) > _MOST_AWAITED:
                self._forwards.popitem(last=False)
        return forward

    def _run(
        self, graph: Graph, inputs: Sequence[Any], proceed: Callable[[], Any], forward: _Forward, above: Any
    ) -> Any:
        """`above` is the comparison at a higher level that covers this run, if there is one."""
        context, visit = self._context, forward.visit
        known = self._known.get(graph) or self._known.setdefault(graph, _learn(graph))
        context.tallies.ran(graph.id, visit.name, graph.is_cached)
        if graph.is_cached and not known.record.runs:
            visit.graph = "cached"
        if not graph.is_backward:
            visit.unchecked.append(graph.id)
            visit.kernel_runs += 1
        elif above:
            above.backward_code.append(graph.id)
        shape = shape_of(inputs, with_numbers=True)
        is_allowed = context.compares and context.allows("kernels", known.record)
        picked = is_allowed and context.schedule.picks(known.record, visit.number, shape, above and above.record)
        owes_draws = is_allowed and above and known.is_random and not graph.is_backward
        if not above and context.job.role == "compared":
            context.device.guard_memory(picked)
        run = _Run(context, graph, known, visit)
        if picked or owes_draws:
            run.keep_inputs(inputs)
        with run.recorder or contextlib.nullcontext():
            outputs = proceed()
        if run.inputs:
            context.device.settle()
            if context.compares:  # the simulator may have given up
                run.compare(outputs, shape, forward, judges=picked)
        if known.is_random and not graph.is_backward:
            visit.draws.append(run.draws)
            channel.send(RandomKernels())
        self._conclude(run, above)
        return outputs

    def _conclude(self, run: "_Run", above: Any) -> None:
        context, graph = self._context, run.graph
        if run.wrong_numbers:  # a higher level is given the very same numbers, and so cannot see this
            self._passes.sustain(run.objection(context.mismatch(run.wrong_numbers.discrepancy, run.visit)))
        elif run.finding and above:
            above.held.append(run.objection(run.finding))
        elif run.finding:
            self._passes.sustain(run.objection(run.finding))
        elif run.was_right and graph.is_backward:
            context.tallies.compared([graph.id], "kernels")
            self._passes.count_gradients(run.visit)
        elif run.was_right:
            context.check_off(run.visit, len(run.visit.unchecked) - 1, "kernels")


def _learn(graph: Graph) -> _Known:
    calls = [node for node in graph.nodes if node.op == "call_function"]
    is_half = any(dtype.itemsize < 4 for _, _, dtype in filter(None, map(operators.threshold_of, calls)))
    return _Known(
        CallRecord(),
        ways=[(False, False), (False, True), (True, False), (True, True)] if is_half else [(False, False)],
        is_random=any(operators.uses_generator(node.target, node.args, node.kwargs) for node in calls),
        is_foreign=any(operators.is_foreign(operators.unwrapped(node.target, node.args)[0]) for node in calls),
    )


class _Run:
    """One run of one graph, and what comparing it came to."""

    def __init__(self, context: Context, graph: Graph, known: _Known, visit: Visit) -> None:
        self._context, self._known, self.graph, self.visit = context, known, graph, visit
        self.inputs: Inputs | None = None
        self.recorder: Recorder | None = None
        self.draws: GraphDraws | None = None
        self.finding: Outcome | str | None = None
        self.wrong_numbers: randomness.WrongNumbers | None = None
        self.was_right = False

    def objection(self, finding: Outcome | str) -> Objection:
        direction: Direction = "backward" if self.graph.is_backward else "forward"
        return Objection("kernels", self.visit, direction, finding)

    def keep_inputs(self, given: Sequence[Any]) -> None:
        with self._own_work():
            if not self.graph.nodes:
                raise CannotReplay("they were loaded from a cache or a file, without the graph that they came from")
            _check_subgraphs(self.graph)
            inputs = Inputs(self.graph, given, in_main_memory=list(self._context.job.levels) == ["kernels"])
            if self._known.is_random or self._known.is_foreign:
                self.recorder = Recorder(inputs.unchanged)
            self.inputs = inputs

    def compare(self, outputs: Sequence[Any], shape: Any, forward: _Forward, judges: bool) -> None:
        """Unless it `judges`, it only finds the random numbers that a higher level needs."""
        assert self.inputs
        context = self._context
        with self._own_work():
            recording = self._recording(shape)
            needs_outputs = judges or len(self._known.ways) > 1
            evidence = self._evidence(recording, outputs if needs_outputs else ())
            if judges:
                discrepancy = rules.first_mismatch(evidence.got, evidence, context.tolerance)
                self.finding = context.mismatch(discrepancy, self.visit) if discrepancy else evidence.doubt
                self.was_right = self._known.was_right = self.finding is None
            # With doubtful numbers, a higher level would take their effect for a fault of the compiler's.
            if not evidence.may_have_drawn_otherwise:
                self.draws = GraphDraws(recording.before, recording.after, evidence.draws, self._known.was_right)
            if self.graph.is_backward:
                self.wrong_numbers = randomness.drawn_anew(forward.seeds, evidence.draws)
            else:
                forward.seeds = randomness.seeds_of(evidence.draws)
                self.wrong_numbers = randomness.out_of_range(self.graph, outputs)
            context.twin_ran(self.graph, recording, self._known.ways[0], self.wrong_numbers and self.wrong_numbers.node)

    def _evidence(self, recording: KernelRun, outputs: Sequence[Any]) -> KernelEvidence:
        """How a kernel rounds for dropout depends on the release and the device. Ways that fit worse are dropped."""
        assert self.inputs
        known = self._known
        tried = {
            way: KernelEvidence(self.graph, self.inputs, recording, outputs, known.record, Variant(rounds=way))
            for way in known.ways
        }
        if len(tried) > 1:
            distances = {way: evidence.distance() for way, evidence in tried.items()}
            known.ways = [way for way in tried if distances[way] <= min(distances.values())]
        return tried[known.ways[0]]

    def _recording(self, shape: Any) -> KernelRun:
        if self.recorder is None:
            return KernelRun(())
        if self.recorder.error:
            raise self.recorder.error
        recording, firsts = self.recorder.recording, self._known.first_recordings
        recording.after = generators.state()
        if recording.states:
            firsts.setdefault(shape, KernelRun(recording.before, states=recording.states))
        elif shape in firsts:
            recording.states = randomness.states_in_replay(firsts[shape], recording.before)
        return recording

    @contextlib.contextmanager
    def _own_work(self) -> Iterator[None]:
        """An error here is ours. In the program's hands it would pass for the compiler's."""
        context = self._context
        with context.own_work(self._known.record), context.turns.running("ours", "compare"), undisturbed():
            try:
                yield
            except (CannotReplay, Exception) as error:
                channel.not_compared(f"the kernels of {self.visit.name}, because {reason_for(error)}")


def _check_subgraphs(graph: Graph) -> None:
    """A higher-order operator runs its subgraph by itself, where nothing can be played back."""
    modules = [each for each in graph.constants.values() if isinstance(each, torch.fx.GraphModule)]
    inner = [part for each in modules for part in each.modules() if isinstance(part, torch.fx.GraphModule)]
    for node in (node for part in inner for node in part.graph.nodes if node.op == "call_function"):
        op = operators.unwrapped(node.target, node.args)[0]
        if operators.is_foreign(op) or operators.uses_generator(node.target, node.args, node.kwargs):
            raise CannotReplay(f"a subgraph calls {op}")
