"""Holds the custom operators of a graph to what they declare: their schema and their fake implementation.

`torch.library.opcheck` asks the same, but compares strides only on a GPU, and names no argument in a form to read.
"""

import contextlib
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from compilecheck.worker.compare.kernels import operators
from compilecheck.worker.compare.kernels.recorder import tensors_in
from compilecheck.worker.compare.lending import address
from compilecheck.worker.locate import pieces
from compilecheck.worker.locate.runs import GraphRun

_STRIDES = "other strides"


@dataclass
class Breach:
    operator: str
    cause: str
    is_of_strides: bool = False  # Inductor checks those as it runs, so they seldom spoil a value
    node: Any = None  # the one that calls the operator


def breaches(run: GraphRun, backward: bool) -> list[Breach]:
    """From an eager run of one of Dynamo's graphs."""
    checker = _Checker()

    def note_node(node: Any, value: Any) -> Any:
        for breach in checker.found:
            breach.node = breach.node or node
        return value

    with contextlib.suppress(Exception), checker:  # what was found up to an error still holds
        values = pieces.evaluate(run, note_node)
        results = tensors_in(torch.fx.map_arg(run.graph.nodes[-1].args, values.__getitem__))
        if backward:
            torch.autograd.backward([each.sum() for each in results if each.requires_grad])
    for breach in checker.found:
        breach.node = _only_caller(run, breach.operator) or breach.node
    return checker.found


def _only_caller(run: GraphRun, operator: str) -> Any:
    """It may lie in a subgraph, such as the `backward` of a function of autograd."""
    parts = [each for each in run.graph.constants.values() if isinstance(each, torch.fx.GraphModule)]
    nodes = [*run.graph.nodes, *(node for part in parts for node in part.graph.nodes)]
    callers = [node for node in nodes if str(node.target) in (operator, operator.rpartition(".")[0])]
    return callers[0] if len(callers) == 1 else None


class _Checker(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.found: list[Breach] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not (isinstance(op, torch._ops.OpOverload) and operators.is_foreign(op)):
            return op(*args, **kwargs)
        given = dict(zip((each.name for each in op._schema.arguments), args)) | kwargs
        undeclared = [each.name for each in op._schema.arguments if not each.alias_info]
        read = [(name, each, each.clone()) for name in undeclared for each in tensors_in(given.get(name))]
        result = op(*args, **kwargs)
        if breach := _against_schema(op, read, result) or _against_fake(op, args, kwargs, result):
            self.found.append(breach)
        return result


def _against_schema(op: Any, read: list[tuple[str, torch.Tensor, torch.Tensor]], result: Any) -> Breach | None:
    """`read` has the arguments that the operator claims only to read, each with a copy from before."""
    name, returned = op._schema.name, set(map(address, tensors_in(result))) - {None}
    for argument, now, before in read:
        if now.shape != before.shape or not ((now == before) | ((now != now) & (before != before))).all():
            cause = f"{name} writes to its argument `{argument}`, and does not declare it."
            cure = f"Name it in `mutates_args`, or write `Tensor(a!) {argument}` in the schema."
            return Breach(str(op), f"{cause} {cure}")
        if now.numel() and address(now) in returned:
            return Breach(str(op), f"{name} returns the memory of its argument `{argument}`. Return a clone.")
    return None


def _against_fake(op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> Breach | None:
    mode = torch._subclasses.FakeTensorMode()
    try:
        fake_args, fake_kwargs = pytree.tree_map_only(torch.Tensor, mode.from_tensor, (args, kwargs))
        with mode:
            faked = op(*fake_args, **fake_kwargs)
    except Exception:  # such as for a size that depends on the data
        return None
    for real, fake in zip(tensors_in(result), tensors_in(faked)):
        for trait, read in _TRAITS.items():
            if read(real) != read(fake):
                cause = f"The fake of {op._schema.name} has {trait} than the real one"
                shown = [each.stride() if trait == _STRIDES else read(each) for each in (fake, real)]
                cure = "Make the function that `register_fake` gets describe the real result."
                return Breach(str(op), f"{cause}: {shown[0]} for {shown[1]}. {cure}", trait == _STRIDES)
    return None


_TRAITS = {
    "other sizes": lambda tensor: tuple(tensor.shape),
    "another dtype": lambda tensor: tensor.dtype,
    _STRIDES: lambda tensor: [step for size, step in zip(tensor.shape, tensor.stride()) if size > 1 and tensor.numel()],
}
