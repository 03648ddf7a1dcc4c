"""What the twin needs to know about the nodes of an ATen graph."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node

from compilecheck.worker.compare.draws import is_seeded, name_of

# Their operators only compute. Any other may talk to another rank, or keep state of its own.
_COMPUTING = ("aten", "prims", "higher_order", "quantized", "_quantized", "mkldnn", "mkldnn_prepacked", "mkl", "onednn")
_WRAPS_FIRST = (
    "auto_functionalized",
    "auto_functionalized_v2",
    "run_and_save_rng_state",
    "graphsafe_run_with_rng_state",
)
_WRAPS_SECOND = ("with_effects", "run_with_rng_state")
STREAMS = ("inductor_random", "inductor_randint")


def example(node: Any) -> Any:
    return node.meta.get("val")


def name(node: Any) -> str:
    return getattr(node.target, "__name__", "").partition(".")[0] if node.op == "call_function" else ""


def unwrapped(op: Any, args: Any) -> tuple[Any, Any]:
    """The operator that a higher-order one only wraps, with its arguments."""
    own = getattr(op, "__name__", "")
    at = 0 if own in _WRAPS_FIRST else 1 if own in _WRAPS_SECOND else None
    return (op, args) if at is None else (args[at], args[at + 1 :])


def is_foreign(op: Any) -> bool:
    """Whether running it a second time might be noticed: a collective, or a custom operator."""
    return isinstance(op, torch._ops.OperatorBase) and getattr(op, "namespace", None) not in _COMPUTING


def is_wait(op: Any) -> bool:
    return is_foreign(op) and name_of(op) == "wait_tensor"


def uses_generator(op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether it takes numbers from one of torch's generators."""
    if getattr(op, "__name__", "") == "run_with_rng_state":  # it brings its own state
        return False
    op, args = unwrapped(op, args)
    if not is_seeded(op) or name_of(op) in STREAMS:
        return False
    named = {each.name: each.default_value for each in op._schema.arguments}
    named |= dict(zip(named, args)) | kwargs
    return all(named.get(share, 1) != 0 for share in ("dropout_p", "dropout")) and "backward" not in op.__name__


def is_view(node: Any) -> bool:
    return node.target is operator.getitem or getattr(node.target, "is_view", False)


def is_cast(node: Any) -> bool:
    return node.target is torch.ops.prims.convert_element_type.default


def viewed(node: Any) -> Any:
    """The node whose memory this one shows."""
    while node.op == "call_function" and is_view(node) and isinstance(node.args[0], Node):
        node = node.args[0]
    return node


def is_library_extra(node: Any) -> bool:
    """A further result of a library call, such as a workspace. Parts of it may never be written."""
    from torch._inductor.lowering import fallbacks

    while is_view(node) and node.target is not operator.getitem:
        node = node.args[0]
    if node.target is not operator.getitem:
        return False
    maker = viewed(node)
    is_wrapper = isinstance(maker.target, torch._ops.HigherOrderOperator)
    return is_wrapper or (node.args[1] != 0 and (maker.target in fallbacks or "mkldnn" in str(maker.target)))


def threshold_of(node: Any) -> tuple[str, float, torch.dtype] | None:
    """For random numbers whose one use is a comparison with a number: its name, that number, and its dtype."""
    users = list(_final_users(node)) if name(node) == "inductor_random" else []
    if len(users) != 1 or name(user := users[0]) not in ("gt", "ge", "lt", "le") or isinstance(user.args[1], Node):
        return None
    dtype = example(user.args[0]).dtype
    return (name(user), user.args[1], dtype) if dtype.is_floating_point else None


def _final_users(node: Any) -> Iterator[Any]:
    """Those that use its values, through any views, copies and casts."""
    for user in node.users:
        if is_view(user) or is_cast(user) or name(user) == "clone":
            yield from _final_users(user)
        else:
            yield user
