"""An AOTInductor package hides its kernels, so the search is given the exported graph of its module."""

import inspect
from operator import attrgetter

import torch
from torch.utils import _pytree as pytree

from compilecheck.worker.compare.replay import Call
from compilecheck.worker.hooks.graph_runs import Graph
from compilecheck.worker.locate.origins import Caller
from compilecheck.worker.locate.runs import GraphRun, copies


def run_of(call: Call, number: int) -> GraphRun | None:
    """None for a call of anything else."""
    if (module := getattr(call.function, "packaged_module", None)) is None:
        return None
    args, kwargs = call.roots["args"], call.roots["kwargs"]
    exported = inspect.unwrap(torch.export.export)(module, args, kwargs).module()
    nodes = list(exported.graph.nodes)
    for node in nodes:  # Dynamo's way to spell a module's path
        modules = node.meta.get("nn_module_stack", {})
        spelt = {key: (f"L['self'].{path}".rstrip("."), kind) for key, (path, kind) in modules.items()}
        node.meta["nn_module_stack"] = spelt
    named = [node.target for node in nodes if node.op in ("get_attr", "call_module")]
    graph = Graph(nodes, {target: attrgetter(target)(exported) for target in named})
    return GraphRun(graph, Caller(number, {"L": {"self": module}, "G": {}}), copies(pytree.tree_leaves((args, kwargs))))
