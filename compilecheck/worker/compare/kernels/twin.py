"""Runs an ATen graph in eager mode, node by node, and keeps no value beyond its last use."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from compilecheck.worker.compare import eager_variants, generators, memory
from compilecheck.worker.compare.draws import Draw, name_of
from compilecheck.worker.compare.kernels import operators
from compilecheck.worker.compare.kernels.inputs import Inputs, own_view
from compilecheck.worker.compare.kernels.playback import Playback
from compilecheck.worker.compare.kernels.recorder import SEED_RANGE, SEEDS, tensors_in
from compilecheck.worker.compare.lending import address, written_arguments
from compilecheck.worker.compare.philox import Cut, NodeNumbers
from compilecheck.worker.compare.surroundings import CannotReplay
from compilecheck.worker.compare.tensor_copies import Copier, wide_dtype
from compilecheck.worker.compare.wobble import Wobble
from compilecheck.worker.hooks.graph_runs import Graph

_ROOM = 16  # a value stays on a crowded GPU only if so many more like it would fit
_CPU = torch.device("cpu")
# They need their operands in the dtypes of the graph: some read bits, and attention has no lean kernel in float64.
_NARROW = ("scaled_dot_product", "flash_attention", "efficient_attention", "triton_kernel", "view.dtype", "rng_state")
Substitute = Callable[[Any, Any], Any]  # given a node and its value: the value that later nodes get


def unchanged(node: Any, value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Variant:
    mode: Any = None  # a dispatch mode for the graph's operators
    wide: bool = False  # in float64
    other_seeds: int = 0  # each value but 0 gives the kernels other random numbers
    other_states: bool = False  # for those of library calls
    rounds: tuple[bool, bool] = (False, False)  # random numbers, and the thresholds that they are compared with
    substitute: Substitute = unchanged


class Twin:
    """One run. It writes to no tensor of the program's, calls no foreign operator, and moves no generator.

    With `in_main_memory`, a large value is on the GPU only while a node uses it, and a node that does not fit there
    even by itself runs on the CPU.
    """

    def __init__(self, graph: Graph, inputs: Inputs, playback: Playback, variant: Variant, in_main_memory: bool):
        self._graph, self._playback, self._variant, self._in_main_memory = graph, playback, variant, in_main_memory
        copy = Copier(variant.wide, _CPU if in_main_memory else None)
        self.inputs = [copy(each) if at in inputs.changing else own_view(each) for at, each in enumerate(inputs.values)]
        kept = [each for at, each in enumerate(inputs.values) if at not in inputs.changing]
        self._read_only = set(map(address, tensors_in([kept, list(graph.constants.values())]))) - {None}
        self._values: dict[Any, Any] = dict(zip(graph.nodes, self.inputs))  # placeholders come first
        # Where each value belongs. The graph's own record of that is wrong for some results of libraries.
        self._devices: dict[Any, Any] = dict(zip(graph.nodes, inputs.devices))
        self.draws: list[Draw] = []

    def run(self, keep: Callable[[Any, Any], None]) -> None:
        """`keep` gets each node with its value."""
        nodes = [node for node in self._graph.nodes if node.op != "output"]
        last_uses = {each: node for node in nodes for each in (node, *node.all_input_nodes)}
        ending = defaultdict(list)
        for each, node in last_uses.items():
            ending[node].append(each)
        with generators.at(generators.state()):
            for node in nodes:
                if node.op == "get_attr":
                    self._values[node] = self._graph.constants[node.target]
                    self._devices[node] = _devices_of(self._values[node])
                elif node.op != "placeholder":
                    self._values[node] = self._variant.substitute(node, self._placed(node))
                keep(node, self._values[node])
                for each in ending[node]:
                    del self._values[each]

    def _placed(self, node: Any) -> Any:
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self._values.__getitem__)
        op = operators.unwrapped(node.target, args)[0]
        self._devices[node] = _devices_of(operators.example(node))
        if operators.is_view(node) and isinstance(node.args[0], torch.fx.Node):
            own = self._devices[node.args[0]]
            self._devices[node] = own[args[1]] if isinstance(own, tuple | list) else own
        if written := tensors_in(written_arguments(node.target, args, kwargs)):
            if not self._read_only.isdisjoint(map(address, written)):
                raise CannotReplay("their graph writes to a tensor that was not copied")
            return self._compute(node, written[0].device)
        if operators.is_wait(op):
            return args[0]
        if operators.is_view(node) or operators.is_foreign(op):
            return self._compute(node, "anywhere")
        try:
            value = self._compute(node, "where it belongs")
            self._devices[node] = _devices_of(value)
            must_leave = self._in_main_memory and not memory.has_room(_ROOM * memory.gpu_bytes(tensors_in(value)))
            parked = Copier(device=_CPU if must_leave else None)
            return pytree.tree_map_only(torch.Tensor, parked.moved, value)
        except Exception as error:
            if not (memory.has_run_out(error) and self._in_main_memory) or self._takes_state(node):
                raise
        return self._compute(node, _CPU)

    def _compute(self, node: Any, where: Any) -> Any:
        def operand(source: Any) -> Any:
            value, traced = self._values[source], operators.example(source)
            if not (isinstance(value, torch.Tensor) and isinstance(traced, torch.Tensor)):
                return value
            if where != "anywhere":
                value = Copier(device=self._devices[source] if where == "where it belongs" else where).moved(value)
            if is_narrow and self._variant.wide:
                value = value.to(traced.dtype)
            return _with_strides(value, traced) if "as_strided" in operators.name(node) else value

        is_narrow = any(word in str(node.target) for word in _NARROW) or self._takes_state(node)
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), operand)
        if where == _CPU:
            args, kwargs = pytree.tree_map_only(torch.device, lambda _: _CPU, (args, kwargs))
        if is_narrow or not self._variant.wide:
            return self._widened(self._call(node, args, kwargs))
        try:
            return self._call_wide(node, args, kwargs)
        except (RuntimeError, NotImplementedError) as error:  # no kernel in float64
            if memory.has_run_out(error):
                raise
        is_narrow = True
        args = torch.fx.map_arg(node.args, operand)
        return self._widened(self._call(node, args, kwargs | torch.fx.map_arg(_nodes_only(node.kwargs), operand)))

    def _takes_state(self, node: Any) -> bool:
        """The numbers that a library draws depend on the dtype."""
        return operators.uses_generator(node.target, node.args, node.kwargs)

    def _widened(self, value: Any) -> Any:
        if not self._variant.wide:
            return value
        return pytree.tree_map_only(torch.Tensor, lambda each: each.to(wide_dtype(each.dtype)), value)

    def _call_wide(self, node: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        op = node.target
        if operators.is_cast(node):
            return args[0].to(wide_dtype(args[1]))
        if operators.is_view(node) or written_arguments(op, args, kwargs):
            return op(*args, **kwargs)  # a weight stays narrow until it is used
        if operators.name(node) in operators.STREAMS or operators.is_foreign(operators.unwrapped(op, args)[0]):
            return self._widened(self._call(node, args, kwargs))
        return eager_variants.run_wide(op, args, kwargs)

    def _call(self, node: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        op, name = node.target, operators.name(node)
        if operators.is_foreign(operators.unwrapped(op, args)[0]):
            return self._playback.call(op, args, kwargs)
        if name == "with_effects":  # such as a print, or a check that raises
            return args[0], args[1](*args[2:], **kwargs) if args[1]._schema.returns else None
        if name in operators.STREAMS:
            return self._stream(node, args)
        if "eager_offset" in name:
            raise CannotReplay("they draw random numbers in eager's way (align_random_eager)")
        if self._takes_state(node):
            return self._draw(node, args, kwargs)
        if operators.is_cast(node):
            op, args, kwargs = torch.ops.aten._to_copy.default, args[:1], {"dtype": args[1]}
        with self._variant.mode or contextlib.nullcontext():
            return op(*args, **kwargs)

    def _stream(self, node: Any, args: Any) -> torch.Tensor:
        if operators.name(node) == "inductor_random":
            (size, seed, kind), bounds = args, (0, 0)
        else:
            (*bounds, size, seed), kind = args, "randint"
        by_triton = operators.example(node).is_cuda
        count = torch.Size(size).numel()
        threshold = operators.threshold_of(node)
        cut = threshold and Cut(*threshold, *self._variant.rounds)
        stream = NodeNumbers(
            kind, int(seed) ^ self._variant.other_seeds, count, seed.device, by_triton, (*bounds,), cut
        )
        values = stream.values().view(size)
        if kind == "randn" and isinstance(self._variant.mode, Wobble):
            self._variant.mode.round_normal_numbers(values)
        self.draws.append(Draw(kind, node.name, stream, shape=tuple(size)))
        return values

    def _draw(self, node: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        op = operators.unwrapped(node.target, args)[0]
        name = name_of(op)
        state = self._playback.state_for(name)
        with generators.at(state):
            if self._variant.other_states and name != SEEDS:
                for generator in generators.defaults():
                    generator.manual_seed((generator.initial_seed() + 1) % 2**63)
            if name != SEEDS:
                self.draws.append(Draw(name, node.name, state=state))
            elif op is node.target:  # in a checkpoint it is wrapped, and the generated code calls it as it is
                return torch.randint(*SEED_RANGE, args[:1], device=args[1])
            return node.target(*args, **kwargs)


def _devices_of(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_devices_of(each) for each in value]
    return value.device if isinstance(value, torch.Tensor) else None


def _nodes_only(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in kwargs.items() if not isinstance(value, torch.device)}


def _with_strides(value: torch.Tensor, traced: torch.Tensor) -> torch.Tensor:
    """`as_strided` was traced for one layout, and eager or Inductor may have chosen another."""
    strides = traced.stride()
    if value.stride() == strides or not all(type(each) is int and each for each in strides) or traced._is_view():
        return value
    return value.new_empty_strided(value.shape, strides).copy_(value)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Sets aside the modes that the program is in. An ATen graph has its casts and gradients written out."""
    from torch.utils._python_dispatch import _disable_current_modes

    with torch.no_grad(), torch._C._DisableAutocast(), torch._C.DisableTorchFunction(), _disable_current_modes():
        yield
