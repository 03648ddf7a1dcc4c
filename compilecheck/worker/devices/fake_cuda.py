"""Copies a graph of CPU tensors onto fake CUDA tensors."""

import copy
from typing import Any

import torch
from torch.utils import _pytree as pytree

from compilecheck.worker.patches import Patches
from compilecheck.worker.simulator.errors import Unsupported

_GPU = torch.device("cuda", 0)
_VALUES = "_compilecheck_values"


def move_to_gpu(graph: Any, inputs: Any) -> tuple[Any, list[Any]]:
    from torch._guards import TracingContext, detect_fake_mode
    from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily

    fake_mode = detect_fake_mode(inputs) or TracingContext.get().fake_mode

    def move(value: Any) -> Any:
        if isinstance(value, torch.device):
            return _GPU if value.type == "cpu" else value
        if not isinstance(value, torch.Tensor) or value.device.type != "cpu":
            return value
        fake = value if isinstance(value, FakeTensor) else fake_mode.from_tensor(value, static_shapes=True)
        with fake_mode, torch.no_grad():
            twin = fake.detach()  # same sizes, strides, symbols and storage
        twin.fake_device = _GPU
        return twin

    def constant(value: torch.Tensor) -> Any:
        """Inductor writes the values of small constants into its kernels."""
        twin, real = move(value), value.constant if isinstance(value, FakeTensor) else value
        if real is not None:
            vars(twin).update({_VALUES: real, "item": real.item, "tolist": real.tolist})
        return twin

    with unset_fake_temporarily():
        moved = copy.deepcopy(graph)
    for module in moved.modules():
        if not isinstance(module, torch.fx.GraphModule):
            continue
        for node in module.graph.nodes:
            node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), move)
            if "val" in node.meta:
                node.meta["val"] = pytree.tree_map(move, node.meta["val"])
            if node.op == "get_attr" and isinstance(getattr(module, node.target, None), torch.Tensor):
                setattr(module, node.target, constant(getattr(module, node.target)))
        module.recompile()
    return moved, [move(value) for value in inputs]


def values_of(constant: Any) -> Any:
    """The CPU tensor that a constant of a moved graph stands for."""
    real = getattr(constant, _VALUES, constant)
    if isinstance(real, torch._subclasses.FakeTensor):
        raise Unsupported("the values of one of the graph's constants are not known")
    return real


def compare_constants_by_value(patches: Patches) -> None:
    """Inductor merges constants that share memory, and fake tensors have none to tell them apart by."""
    from torch._inductor import graph

    is_same = graph.is_same_tensor

    def same(*pair: Any) -> bool:
        return all(hasattr(each, _VALUES) for each in pair) and is_same(*map(values_of, pair))

    patches.set(graph, "is_same_tensor", same)
