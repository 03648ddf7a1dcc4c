"""Lets a replay read a model's large weights where they are, so that serving needs no second copy of them."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from compilecheck.worker.compare.tensor_copies import is_plain

_LARGE_BYTES = 4 << 20


class Written(BaseException):
    """A replay was about to write to a lent weight. It is no Exception, so that the program does not catch it."""


def may_be_lent(tensor: torch.Tensor) -> bool:
    """One with a gradient is about to be updated, perhaps by a kernel that torch does not see."""
    is_weight = type(tensor) is torch.nn.Parameter and is_plain(tensor) and tensor.grad is None
    return is_weight and tensor.untyped_storage().nbytes() >= _LARGE_BYTES


def address(tensor: torch.Tensor) -> Any:
    """What tells the tensor's memory from other memory. None if it has none."""
    return (tensor.device, tensor.untyped_storage().data_ptr()) if is_plain(tensor) and tensor.numel() else None


def written_arguments(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    if not isinstance(op, torch._ops.OpOverload) or not op._schema.is_mutable:
        return []
    named = dict(zip((each.name for each in op._schema.arguments), args)) | kwargs
    written = [each.name for each in op._schema.arguments if each.alias_info and each.alias_info.is_write]
    return [each for each in pytree.tree_leaves([named.get(name) for name in written]) if each is not None]


class ReadOnly(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, lent: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._addresses = set(map(address, lent))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._addresses.isdisjoint(map(address, written_arguments(op, args, kwargs))):
            raise Written
        return op(*args, **kwargs)
