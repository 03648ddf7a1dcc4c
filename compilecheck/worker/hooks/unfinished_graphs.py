"""Captures the graph that Dynamo was building when an operator raised on fake tensors, since no backend gets it."""

import contextlib
from typing import Any

import torch
from torch._dynamo import utils
from torch._dynamo.output_graph import FakeRootModule
from torch._subclasses.fake_tensor import unset_fake_temporarily

from compilecheck.worker import channel
from compilecheck.worker.hooks import graph_capture
from compilecheck.worker.patches import Patches


def install(patches: Patches) -> None:
    run_node = utils.run_node

    def running(output: Any, node: Any, *args: Any) -> Any:
        try:
            return run_node(output, node, *args)
        except Exception:
            # It cannot be run if it is inside a subgraph, whose inputs have no values yet, or if eager raises too.
            with contextlib.suppress(Exception), unset_fake_temporarily():
                channel.send(graph_capture.capture(*_up_to(node, output))[0])
            raise

    patches.set(utils, "run_node", running)


def _up_to(last: Any, output: Any) -> tuple[Any, list[Any]]:
    """A module that ends with this node, and copies of its real inputs."""
    graph, inputs = torch.fx.Graph(), []
    copies: dict[Any, Any] = {}
    for node in last.graph.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
        if node.op == "placeholder":
            inputs.append(_real(node.meta["grapharg"].example))
        if node is last:
            break
    graph.output((copies[last],))
    return torch.fx.GraphModule(FakeRootModule(output.nn_modules), graph), inputs


def _real(example: Any) -> Any:
    if isinstance(example, torch.SymInt):
        return example.node.hint
    return example.clone() if isinstance(example, torch.Tensor) else example
