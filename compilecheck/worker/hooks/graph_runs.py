"""Hands listeners each graph of Dynamo and of Inductor, as it is compiled and each time that it runs."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Protocol

import torch
from torch.utils.weak import WeakIdKeyDictionary

from compilecheck.worker.patches import Patches

_numbers = itertools.count()
_INLINED = ("activation_checkpoint", "invoke_subgraph")


@dataclass(eq=False)
class Graph:
    """A copy that is made before the compiler changes the graph. Code that came ready from disk has no `nodes`."""

    nodes: list[Any]
    constants: dict[str, Any]
    id: str = field(default_factory=lambda: str(next(_numbers)))

    # Of a graph of Dynamo:
    backend: Any = None  # what the program compiles it with
    function: str = ""
    input_names: list[str] = field(default_factory=list)  # as the user knows them
    was_lowered: bool = False  # the backend has handed it to Inductor

    # Of a graph of Inductor:
    is_backward: bool = False
    is_inference: bool = False
    is_cached: bool = False  # its code came from a cache or a file
    visible: Sequence[int] | None = None  # the results that are not merely saved for backward, if that is known
    overwritten: set[int] = field(default_factory=set)  # the inputs that the kernels leave results in
    config: dict[str, Any] = field(default_factory=dict)  # Inductor's, with the mode and the options applied
    wrapper: Any = None  # the generated module, whose `call` launches the kernels
    holds: dict[str, str] = field(default_factory=dict)  # for a buffer, the node whose value it holds
    computes: dict[str, list[str]] = field(default_factory=dict)  # for a buffer, the nodes that were fused into it


class Listener(Protocol):
    def compile(self, graph: Graph, names: dict[str, Any] | None, proceed: Callable[[], Any]) -> Any:
        """`names` holds what Dynamo calls L and G, for one of its own graphs."""

    def run(self, graph: Graph, inputs: Sequence[Any], proceed: Callable[[], Any]) -> Any: ...


def install(patches: Patches, listeners: Sequence[Listener]) -> None:
    """The first listener is the outermost."""
    watch = _Watch(listeners)
    watch.dynamo(patches)
    watch.inductor(patches)


class _Watch:
    def __init__(self, listeners: Sequence[Listener]) -> None:
        self._listeners = listeners
        self._compiling: list[Graph] = []
        self._by_object = WeakIdKeyDictionary()  # for each piece of compiled code
        self._by_key: dict[str, Graph] = {}  # a key outlives a trip through Inductor's caches

    def _compile(self, graph: Graph, names: dict[str, Any] | None, proceed: Callable[[], Any]) -> Any:
        for listener in reversed(self._listeners):
            proceed = functools.partial(listener.compile, graph, names, proceed)
        self._compiling.append(graph)
        try:
            return proceed()
        finally:
            self._compiling.remove(graph)

    def _run(self, graph: Graph, inputs: Sequence[Any], proceed: Callable[[], Any]) -> Any:
        for listener in reversed(self._listeners):
            proceed = functools.partial(listener.run, graph, inputs, proceed)
        return proceed()

    def dynamo(self, patches: Patches) -> None:
        from torch._dynamo.output_graph import OutputGraph

        call_backend = OutputGraph.call_user_compiler

        def call_user_compiler(output: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
            graph = _copy(module)
            graph.backend, graph.input_names = output.compiler_fn, _input_names(module)
            graph.function = function_of(output)
            names = {"L": output.local_scope, "G": output.global_scope}
            compiled = self._compile(graph, names, lambda: call_backend(output, module, *args, **kwargs))
            # These keep what the backend returns, to export or to save it.
            if output.export or output.package is not None:
                return compiled
            return lambda *inputs: self._run(graph, inputs, lambda: compiled(*inputs))

        patches.set(OutputGraph, "call_user_compiler", call_user_compiler)

    def inductor(self, patches: Patches) -> None:
        from torch._dynamo.utils import counters
        from torch._inductor import compile_fx, config
        from torch._inductor.graph import GraphLowering
        from torch._inductor.output_code import CompiledFxGraph

        inner, build, launch = compile_fx._compile_fx_inner, GraphLowering.compile_to_module, CompiledFxGraph.__call__

        @functools.wraps(inner)
        def compile_inner(module: Any, inputs: Any, *args: Any, **options: Any) -> Any:
            for outer in self._compiling:
                outer.was_lowered = True
            graph = _copy(module)
            graph.config = config.get_config_copy()
            graph.is_backward, graph.is_inference = bool(options.get("is_backward")), bool(options.get("is_inference"))
            if not graph.is_inference:
                graph.visible = module.graph.output_node().meta.get("user_visible_output_idxs") or None
            hits = counters["inductor"]["fxgraph_cache_hit"]
            compiled = self._compile(graph, None, lambda: inner(module, inputs, *args, **options))
            graph.is_cached = counters["inductor"]["fxgraph_cache_hit"] > hits
            if isinstance(compiled, CompiledFxGraph):
                self._remember(graph, compiled)
            return compiled

        def compile_to_module(lowering: Any) -> Any:
            graph = self._compiling[-1] if self._compiling else Graph([], {})
            try:
                graph.wrapper = build(lowering)
            finally:
                _describe_buffers(graph, lowering)
            return graph.wrapper

        def call(compiled: Any, inputs: Any) -> Any:
            return self._run(self._graph_of(compiled), inputs, lambda: launch(compiled, inputs))

        patches.set(compile_fx, "_compile_fx_inner", compile_inner)
        patches.set(GraphLowering, "compile_to_module", compile_to_module)
        patches.set(CompiledFxGraph, "__call__", call)

    def _remember(self, graph: Graph, compiled: Any) -> None:
        graph.id, graph.overwritten = _id_of(compiled), set(compiled.mutated_input_idxs)
        self._by_object[compiled] = self._by_key[_key_of(compiled)] = graph

    def _graph_of(self, compiled: Any) -> Graph:
        if compiled not in self._by_object:
            is_backward = bool(compiled.fx_kwargs.get("is_backward"))
            ready = Graph([], {}, _id_of(compiled), is_backward=is_backward, is_cached=True)
            self._by_object[compiled] = self._by_key.get(_key_of(compiled), ready)
        return self._by_object[compiled]


def _id_of(compiled: Any) -> str:
    """The same in every run that compiles the same graph with the same settings."""
    return compiled._fx_graph_cache_key or compiled.cache_key


def _key_of(compiled: Any) -> str:
    """The same generated code may be loaded with other constants, which only the key of the graph tells apart."""
    return f"{compiled.cache_key} {compiled._fx_graph_cache_key if compiled.constants else ''}"


def function_of(output: Any) -> str:
    """The class of a module whose method this is, or else the function's own name."""
    scope, name = output.local_scope, output.root_tx.f_code.co_name
    owner = scope.get("fn" if name == "inner" else "self")  # Dynamo enters torch's own modules through a wrapper
    owner = getattr(owner, "__self__", owner)
    if isinstance(owner, torch.nn.Module):
        return type(owner).__name__
    return re.sub(r"^torch_dynamo_resume_in_(.+?)(?:_at_\d+)+$", r"\1", name)


def _input_names(module: Any) -> list[str]:
    names: list[str] = []
    for node in module.graph.find_nodes(op="placeholder"):
        name = getattr(getattr(node.meta.get("grapharg"), "source", None), "name", node.name)
        name = name() if callable(name) else name  # a method up to torch 2.9
        name = re.sub(r"(?:^[LG]|(\.)_(?:modules|parameters|buffers))\['([^']*)'\]", r"\1\2", name)
        names.append(node.name if name in names else name)
    return names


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
    """The body of an activation checkpoint or of a nested region is written in, since it is the user's own code."""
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
            if node.op == "call_function" and first is not None and any(each in str(node.target) for each in _INLINED):
                given = node.args[2:] if "invoke_subgraph" in str(node.target) else node.args[1:]  # after its name
                inputs = torch.fx.map_arg(given, made.__getitem__)
                made[node] = write(constants[first.target], inputs, f"{first.target}_")
            elif isinstance(first, tuple | list) and isinstance(node.args[-1], int):  # one result of such a body
                made[node] = first[node.args[1]]
            else:
                made[node] = copy.node_copy(node, made.__getitem__)
                if node.target is torch.ops.aten.view.default:  # eager's layouts may differ from the compiler's
                    made[node].target = torch.ops.aten.reshape.default
                elif node.op in ("get_attr", "call_module"):
                    made[node].target = (prefix + node.target).replace(".", "_")
                    constants[made[node].target] = _own(attrgetter(node.target)(source))
        return None

    write(module, None, "")
    # Inputs come first, and so have their positions. Freezing puts its constants among them.
    return Graph(sorted(copy.nodes, key=lambda node: node.op != "placeholder"), constants)


def _own(constant: Any) -> Any:
    """The compiler changes subgraphs too."""
    if not isinstance(constant, torch.fx.GraphModule):
        return constant
    inner = _copy(constant)
    return torch.fx.GraphModule(inner.constants, inner.nodes[0].graph)
