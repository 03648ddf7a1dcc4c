"""The middle level: what a backend made of one of Dynamo's graphs, against that graph in eager mode.

None of the program's Python runs again, so this works where a whole call cannot be replayed. It sees AOTAutograd,
the decompositions, the partitioner and other backends.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import _StopRecomputationError

from compilecheck.worker.compare import eager_variants, generators
from compilecheck.worker.compare.backward import BackwardPasses
from compilecheck.worker.compare.comparison import Comparison
from compilecheck.worker.compare.context import Context, Visit, is_distributed
from compilecheck.worker.compare.schedule import CallRecord, shape_of
from compilecheck.worker.compare.tensor_copies import as_plain, is_plain
from compilecheck.worker.devices import redirect
from compilecheck.worker.hooks.graph_runs import Graph

_LOCAL_OPERATORS = ("aten", "prims", "higher_order", "quantized", "mkldnn", "profiler")
_LOCAL_PACKAGES = ("torch", "_operator", "builtins", "math", "einops")
_PLAIN_TENSORS = ("Tensor", "Parameter", "FakeTensor")
_LARGE_BYTES = 256 << 20
_NUMBERS = (torch.Tensor, int, float, bool)


class _EagerGraph:
    """A graph as Dynamo captured it. It takes its inputs by the user's names for them."""

    def __init__(self, graph: Graph) -> None:
        self.__name__ = graph.function
        self._module = torch.fx.GraphModule(graph.constants, graph.nodes[0].graph)

    def __call__(self, **inputs: Any) -> Any:
        # Dynamo has traced through the program's modes, such as a default device, so they must not act again.
        modes = torch.overrides._get_current_function_mode_stack()
        redirect.set_modes([each for each in modes if isinstance(each, eager_variants.Copying)])
        try:
            return tuple(self._module.forward(*inputs.values()))
        finally:
            redirect.set_modes(modes)


@dataclass
class _Known:
    record: CallRecord
    obstacle: str | None  # what in the graph must not run a second time
    eager: _EagerGraph | None = None


class GraphLevel:
    def __init__(self, context: Context, passes: BackwardPasses) -> None:
        self._context, self._passes = context, passes
        self._known: weakref.WeakKeyDictionary[Graph, _Known] = weakref.WeakKeyDictionary()

    def run(self, graph: Graph, inputs: Sequence[Any], proceed: Callable[[], Any]) -> Any:
        context = self._context
        if context.current.visit:
            return self._run(graph, inputs, proceed, context.current.visit)
        if not context.is_idle:
            return proceed()
        with context.visit(graph.function) as visit, context.turns.running("compiled", "compiled"):
            return self._run(graph, inputs, proceed, visit)

    def _run(self, graph: Graph, inputs: Sequence[Any], proceed: Callable[[], Any], visit: Visit) -> Any:
        context = self._context
        if graph not in self._known:
            self._known[graph] = _Known(CallRecord(), next(_obstacles(graph, inputs), None))
            context.early_end.note_inputs(inputs)
        known = self._known[graph]
        comparison = Comparison(context, "graph", known.record, visit)
        if self._picks(known, comparison, inputs):
            known.eager = known.eager or _EagerGraph(graph)
            comparison.run_eager(known.eager, None, (), dict(zip(graph.input_names, inputs)))
            comparison.watch_gradients()
        kernel_runs, first_draws = visit.kernel_runs, len(visit.draws)
        before = generators.state() if comparison.was_replayed or comparison.above else ()
        try:
            with comparison.running():
                output = proceed()
        except _StopRecomputationError:
            raise
        except Exception as error:
            if comparison.was_replayed and not comparison.above:
                comparison.raised(error)
            raise
        if first := next(iter(visit.draws[first_draws:]), None):  # AOTAutograd may draw before the kernels do
            visit.draws[first_draws] = replace(first, before=before)
        if not graph.was_lowered and visit.kernel_runs == kernel_runs:  # no kernel stands for it
            context.tallies.ran(graph.id, visit.name)
            visit.unchecked.append(graph.id)
        if comparison.was_replayed:
            # A backend may return a list.
            comparison.returned(tuple(output), False, self._passes.enter)
            self._passes.await_gradients(comparison)
        return output

    def _picks(self, known: _Known, comparison: Comparison, inputs: Sequence[Any]) -> bool:
        context, visit = self._context, comparison.visit
        if not (context.compares and visit.may_replay and context.allows("graph", known.record)):
            return False
        if known.obstacle:
            if not comparison.above:
                comparison.leave_out(known.obstacle)
            return False
        is_large = comparison.above and _bytes_of(inputs) > _LARGE_BYTES
        if is_large and visit.number != context.job.suspect_call:  # it would cost as much as the call, and add nothing
            return False
        with torch._C.DisableTorchFunction():
            shape = shape_of(inputs, with_numbers=True)
        above = comparison.above.record if comparison.above else None
        return context.schedule.picks(known.record, visit.number, shape, above)


def _bytes_of(inputs: Sequence[Any]) -> int:
    return sum(each.nbytes for each in inputs if isinstance(each, torch.Tensor) and is_plain(each))


def _obstacles(graph: Graph, inputs: Sequence[Any]) -> Iterator[str]:
    """All in the graph and its subgraphs that a replay on copies would not keep to itself, backward included."""
    nodes = list(graph.nodes)
    for constant in graph.constants.values():
        if not isinstance(constant, torch.fx.GraphModule):
            yield "they hold tensors or modules of their own"
            continue
        parts = [part for part in constant.modules() if isinstance(part, torch.fx.GraphModule)]
        nodes += [node for part in parts for node in part.graph.nodes]
    for node in nodes:
        if node.op == "call_function" and not is_local(node.target):
            yield f"running {getattr(node.target, '__name__', node.target)} again might be noticed"
        for value in pytree.tree_leaves(node.meta.get("example_value")) if is_distributed() else ():
            if isinstance(value, torch.Tensor) and (kind := type(value).__name__) not in _PLAIN_TENSORS:
                yield f"a {kind} in them may talk to other ranks"
    for each in inputs:  # Dynamo has traced through its `__torch_function__` too
        if isinstance(each, torch.Tensor) and _is_only_python(each):
            yield f"they take a {type(each).__name__}"
    if not all(isinstance(each, _NUMBERS) for each in inputs):
        yield "they take other objects than tensors and numbers"


def _is_only_python(tensor: torch.Tensor) -> bool:
    return type(tensor) not in (torch.Tensor, torch.nn.Parameter) and is_plain(as_plain(tensor))


def is_local(function: Any) -> bool:
    if isinstance(function, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
        namespace = getattr(function, "namespace", None) or function._qualified_op_name.partition(":")[0]
        return namespace in _LOCAL_OPERATORS
    module = getattr(function, "__module__", None) or getattr(function, "__objclass__", type(function)).__module__
    return module.partition(".")[0] in _LOCAL_PACKAGES and "distributed" not in module
