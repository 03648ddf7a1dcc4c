"""Keeps a search on one rank from talking to the others, which are not searching with it."""

import contextlib
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from compilecheck.worker.compare.context import is_distributed
from compilecheck.worker.compare.kernels import operators
from compilecheck.worker.compare.kernels.recorder import tensors_in
from compilecheck.worker.hooks.graph_runs import Graph
from compilecheck.worker.locate import pieces

_PLAIN = ("Tensor", "Parameter", "FakeTensor")


def may_talk(graph: Graph, node: Any) -> bool:
    """A collective does. So may the program's own operators, and any operator on a subclass such as DTensor."""
    if not is_distributed():
        return False
    values = tensors_in([pieces.example(each) for each in (node, *node.all_input_nodes)])
    bodies = [graph.constants.get(each.target) for each in node.all_input_nodes if each.op == "get_attr"]
    parts = [part for body in bodies if isinstance(body, torch.fx.GraphModule) for part in body.modules()]
    inside = [each for part in parts if isinstance(part, torch.fx.GraphModule) for each in part.graph.nodes]
    return not all(map(pieces.is_torchs, (node, *inside))) or any(type(each).__name__ not in _PLAIN for each in values)


def talks(graph: Graph) -> bool:
    return any(may_talk(graph, node) for node in graph.nodes)


def unconnected() -> contextlib.AbstractContextManager[Any]:
    """Lets one of Inductor's graphs run where only an error matters, and not the values."""
    return _Unconnected() if is_distributed() else contextlib.nullcontext()


class _Unconnected(TorchDispatchMode):
    """Answers a collective with this rank's own data, as often as the result needs it."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not operators.is_foreign(op) or op.namespace == "inductor":
            return op(*args, **kwargs)
        if operators.is_wait(op) or op._schema.is_mutable:
            return kwargs.get("out", args[0])
        mode = torch._subclasses.FakeTensorMode()
        fake_args, fake_kwargs = pytree.tree_map_only(torch.Tensor, mode.from_tensor, (args, kwargs))
        with mode:
            shaped = op(*fake_args, **fake_kwargs)
        own = tensors_in((args, kwargs))[0].flatten()
        return pytree.tree_map_only(torch.Tensor, lambda each: _filled(each, own), shaped)


def _filled(like: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
    values = data.repeat(-(-like.numel() // data.numel()))[: like.numel()].view(like.shape)
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device).copy_(values)
