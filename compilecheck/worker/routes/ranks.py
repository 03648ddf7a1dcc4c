"""Under `torch.distributed`, each graph of a compiled call is compared, and not the call as a whole.

The Python around the graphs talks to other ranks: DDP's forward does, and so do FSDP's hooks. Running that again on
one rank would hang the others. A graph can be seen to talk to nobody, and is then safe to replay.
"""

import copy
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from compilecheck.protocol.events import Ranked
from compilecheck.worker import channel
from compilecheck.worker.compare.observer import Observer
from compilecheck.worker.compare.replay import name_of, owner_of
from compilecheck.worker.patches import Patches
from compilecheck.worker.routes.base import Route

_LOCAL_OPERATORS = ("aten", "prims", "higher_order", "quantized", "mkldnn", "profiler")
_LOCAL_PACKAGES = ("torch", "_operator", "builtins", "math", "einops")
_PLAIN_TENSORS = ("Tensor", "Parameter", "FakeTensor")


def is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


class Ranks(Route):
    def __init__(self, observer: Observer) -> None:
        super().__init__(observer)
        self._calling = "a function"

    def install(self, patches: Patches) -> None:
        from torch._dynamo.output_graph import OutputGraph

        compile_graph = OutputGraph.call_user_compiler

        def compile_observed(output: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
            if not (is_distributed() and self.observer.watches_graphs):
                return compile_graph(output, graph, *args, **kwargs)
            eager = _EagerGraph(graph, self._calling)  # first: a backend may rewrite the graph
            return self._observe(eager, compile_graph(output, graph, *args, **kwargs))

        patches.set(OutputGraph, "call_user_compiler", compile_observed)

    def run_call(self, original: Any, compiled: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        channel.send(Ranked(torch.distributed.get_rank()))
        channel.not_compared("the Python around each graph, which may talk to other ranks")
        owner = owner_of(original, args)
        self._calling = name_of(owner.module if isinstance(owner, torch.nn.parallel.DistributedDataParallel) else owner)
        # A graph is compiled before its first replay could show that it draws random numbers.
        torch._inductor.config.fallback_random |= self.observer.job.role == "compared"
        return self.observer.run_graph_by_graph(functools.partial(compiled, *args, **kwargs))

    def _observe(self, eager: "_EagerGraph", compiled: Callable[..., Any]) -> Callable[..., Any]:
        def by_name(**inputs: Any) -> Any:
            return tuple(compiled(*inputs.values()))  # a backend may return a list

        def observed(*inputs: Any) -> Any:
            if eager.may_talk:
                reason = f"a graph of {eager.__name__}, because {eager.may_talk} in it may talk to other ranks"
                return self.observer.run_uncompared(functools.partial(compiled, *inputs), reason)
            return self.observer.run_call(eager, by_name, None, (), dict(zip(eager.names, inputs)))

        return observed


class _EagerGraph:
    """A graph as Dynamo captured it. It takes its inputs by the user's names for them."""

    def __init__(self, graph: Any, name: str) -> None:
        self.__name__ = name
        self.may_talk = next(_talkers(graph), None)
        self._graph = torch.fx.GraphModule(graph, copy.deepcopy(graph.graph))
        self.names: list[str] = []
        for node in graph.graph.find_nodes(op="placeholder"):
            self.names.append(node.name if (own := _users_name(node)) in self.names else own)

    def __call__(self, **inputs: Any) -> Any:
        return tuple(self._graph.forward(*inputs.values()))


def _users_name(placeholder: Any) -> str:
    name = getattr(getattr(placeholder.meta.get("grapharg"), "source", None), "name", placeholder.name)
    name = name() if callable(name) else name  # a method up to torch 2.9
    return re.sub(r"(?:^[LG]|(\.)_(?:modules|parameters|buffers))\['([^']*)'\]", r"\1\2", name)


def _talkers(graph: Any) -> Iterator[str]:
    """All in the graph and its subgraphs that is not known to stay on this rank, backward included."""
    for module in graph.modules():
        if not isinstance(module, torch.fx.GraphModule):
            yield type(module).__name__
            continue
        for node in module.graph.nodes:
            if node.op == "call_function" and not _is_local(node.target):
                yield getattr(node.target, "__name__", str(node.target))
            for value in pytree.tree_leaves(node.meta.get("example_value")):
                kind = type(value).__name__
                if kind == "BackwardState" or (isinstance(value, torch.Tensor) and kind not in _PLAIN_TENSORS):
                    yield f"a {kind}"


def _is_local(function: Any) -> bool:
    if isinstance(function, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
        return (
            getattr(function, "namespace", None) or function._qualified_op_name.partition(":")[0]
        ) in _LOCAL_OPERATORS
    module = getattr(function, "__module__", None) or getattr(function, "__objclass__", type(function)).__module__
    return module.partition(".")[0] in _LOCAL_PACKAGES and "distributed" not in module
