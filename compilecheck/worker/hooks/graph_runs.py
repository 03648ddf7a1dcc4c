"""Hands a listener each graph of Dynamo and of Inductor, as it is compiled and each time that it runs."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Protocol

import torch

from compilecheck.worker.patches import Patches


@dataclass(eq=False)
class Graph:
    """A copy that is made before the compiler changes the graph."""

    nodes: list[Any]
    constants: dict[str, Any]
    backend: Any = None  # set for a graph of Dynamo: what the program compiles it with
    is_backward: bool = False
    config: dict[str, Any] = field(default_factory=dict)  # Inductor's, with the mode and the options applied
    wrapper: Any = None  # the generated module, whose `call` launches the kernels
    holds: dict[str, str] = field(default_factory=dict)  # for a buffer, the node whose value it holds
    computes: dict[str, list[str]] = field(default_factory=dict)  # for a buffer, the nodes that were fused into it


class Listener(Protocol):
    def compile(self, graph: Graph, names: dict[str, Any] | None, proceed: Callable[[], Any]) -> Any:
        """`names` holds what Dynamo calls L and G, for one of its own graphs."""

    def run(self, graph: Graph, inputs: Sequence[Any], proceed: Callable[[], Any]) -> Any: ...


def install(patches: Patches, listener: Listener) -> None:
    _watch_dynamo(patches, listener)
    _watch_inductor(patches, listener)


def _watch_dynamo(patches: Patches, listener: Listener) -> None:
    from torch._dynamo.output_graph import OutputGraph

    call_backend = OutputGraph.call_user_compiler

    def call_user_compiler(output: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        graph = _copy(module)
        graph.backend = output.compiler_fn
        names = {"L": output.local_scope, "G": output.global_scope}
        compiled = listener.compile(graph, names, lambda: call_backend(output, module, *args, **kwargs))
        return lambda *inputs: listener.run(graph, inputs, lambda: compiled(*inputs))

    patches.set(OutputGraph, "call_user_compiler", call_user_compiler)


def _watch_inductor(patches: Patches, listener: Listener) -> None:
    from torch._inductor import compile_fx, config
    from torch._inductor.graph import GraphLowering
    from torch._inductor.output_code import CompiledFxGraph

    compiling: list[Graph] = []
    by_key: dict[str, Graph] = {}  # the key outlives a trip through Inductor's caches
    build, launch = GraphLowering.compile_to_module, CompiledFxGraph.__call__

    def watched(inner: Any, module: Any, inputs: Any, **options: Any) -> Any:
        graph = _copy(module)
        graph.is_backward, graph.config = bool(options.get("is_backward")), config.get_config_copy()
        compiling.append(graph)
        try:
            return listener.compile(graph, None, lambda: inner(module, inputs, **options))
        finally:
            compiling.pop()

    def compile_side(original: Any, *args: Any, inner_compile: Any, **kwargs: Any) -> Any:
        return original(*args, inner_compile=functools.partial(watched, inner_compile), **kwargs)

    def compile_to_module(lowering: Any) -> Any:
        try:
            wrapper = build(lowering)
        finally:
            if compiling:
                _describe_buffers(compiling[-1], lowering)
        if compiling:
            compiling[-1].wrapper, by_key[lowering.cache_key] = wrapper, compiling[-1]
        return wrapper

    def call(compiled: Any, inputs: Any) -> Any:
        graph = by_key.get(compiled.cache_key)
        return listener.run(graph, inputs, lambda: launch(compiled, inputs)) if graph else launch(compiled, inputs)

    for name in ("compile_fx_forward", "compile_fx_backward"):
        patches.set(compile_fx, name, functools.partial(compile_side, getattr(compile_fx, name)))
    patches.set(GraphLowering, "compile_to_module", compile_to_module)
    patches.set(CompiledFxGraph, "__call__", call)


class _Generated(BaseException):
    """Inductor would wrap an `Exception`."""


@contextlib.contextmanager
def generating_only(enabled: bool) -> Iterator[None]:
    """Leave the block once Inductor has generated its code, which spares the time of building it."""
    from torch._inductor.graph import GraphLowering

    def generate(lowering: Any) -> None:
        lowering.codegen_with_cpp_wrapper() if lowering.cpp_wrapper else lowering.codegen()
        raise _Generated

    with Patches() as patches, contextlib.suppress(_Generated):
        if enabled:
            patches.set(GraphLowering, "compile_to_module", generate)
        yield


def _describe_buffers(graph: Graph, lowering: Any) -> None:
    graph.holds, graph.computes = {}, {}
    for buffer in lowering.buffers:
        name, node = buffer.get_name(), buffer.get_origin_node()
        graph.computes[name] = [each.name for each in buffer.origins]
        if node is not None and name not in lowering.mutated_buffers:
            graph.holds[name] = node.name


def _copy(module: Any) -> Graph:
    """The body of an activation checkpoint is written in, since it is the user's own code."""
    copy = torch.fx.Graph()
    constants: dict[str, Any] = {}

    def write(source: Any, arguments: Sequence[Any] | None, prefix: str) -> Any:
        made: dict[Any, Any] = {}
        if arguments is not None:
            made = dict(zip(source.graph.find_nodes(op="placeholder"), arguments))
        for node in source.graph.nodes:
            first = made.get(node.args[0]) if node.args and isinstance(node.args[0], torch.fx.Node) else None
            if node in made:
                continue
            if node.op == "output" and arguments is not None:
                return torch.fx.map_arg(node.args[0], made.__getitem__)
            if "activation_checkpoint" in str(node.target) and node.op == "call_function" and first is not None:
                inputs = torch.fx.map_arg(node.args[1:], made.__getitem__)
                made[node] = write(constants[first.target], inputs, f"{first.target}_")
            elif isinstance(first, tuple | list) and isinstance(node.args[-1], int):  # one result of such a body
                made[node] = first[node.args[1]]
            else:
                made[node] = copy.node_copy(node, made.__getitem__)
                if node.target is torch.ops.aten.view.default:  # eager's layouts may differ from the compiler's
                    made[node].target = torch.ops.aten.reshape.default
                elif node.op in ("get_attr", "call_module"):
                    made[node].target = (prefix + node.target).replace(".", "_")
                    constants[made[node].target] = attrgetter(node.target)(source)
        return None

    write(module, None, "")
    return Graph(list(copy.nodes), constants)
