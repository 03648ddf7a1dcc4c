"""Lets a run in float64 use a GPU's fused attention, which has no kernel in float64.

The unfused form would hold every score, which is most of a large model's memory, and has other dropout masks.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from compilecheck.worker.patches import Patches

_MANY_SCORES = 1 << 24


@contextlib.contextmanager
def _replaced(mode: Any, attend: Callable[..., torch.Tensor]) -> Iterator[None]:
    """For the calls that run under `mode`, on whichever thread."""
    real = torch.nn.functional.scaled_dot_product_attention

    def stand_in(*args: Any, **kwargs: Any) -> torch.Tensor:
        is_ours = mode in _get_current_dispatch_mode_stack()
        return attend(real, args, kwargs) if is_ours else real(*args, **kwargs)

    with Patches() as patches, mode:
        for module in (torch.nn.functional, torch._C._nn):
            patches.set(module, "scaled_dot_product_attention", stand_in)
        yield


def noting_dtypes(mode: Any, dtypes: list[torch.dtype]) -> contextlib.AbstractContextManager[None]:
    """`dtypes` gains the one in which each attention ran."""

    def attend(real: Any, args: Any, kwargs: dict[str, Any]) -> torch.Tensor:
        result = real(*args, **kwargs)
        dtypes.append(result.dtype)
        return result

    return _replaced(mode, attend)


def within(float64: Any, dtypes: list[torch.dtype]) -> contextlib.AbstractContextManager[None]:
    """Attention with dropout runs in eager's dtype, for eager's mask. One that is only large runs in float32."""
    eagers = iter(dtypes)

    def attend(real: Any, args: Any, kwargs: dict[str, Any]) -> torch.Tensor:
        given = dict(zip(("query", "key", "value", "attn_mask", "dropout_p"), args)) | kwargs
        query, dtype = given["query"], next(eagers, torch.float32)
        scores = 0 if query.is_nested else query.shape[:-1].numel() * given["key"].shape[-2]
        if not query.is_cuda or not (given.get("dropout_p") or scores > _MANY_SCORES):
            return real(*args, **kwargs)
        leaves, shape = pytree.tree_flatten((args, kwargs))

        def call(*narrow: Any) -> torch.Tensor:
            own_args, own_kwargs = pytree.tree_unflatten(narrow, shape)
            return real(*own_args, **own_kwargs)

        return _Narrow.apply(call, float64, dtype if given.get("dropout_p") else torch.float32, *leaves)

    return _replaced(float64, attend)


class _Narrow(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Any, float64: Any, dtype: torch.dtype, *values: Any) -> torch.Tensor:
        def narrow(value: Any, needs_grad: bool) -> Any:
            is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
            return value.detach().to(dtype).requires_grad_(needs_grad) if is_float else value

        # A checkpoint around this must not take the inner graph's tensors for its own.
        keeping = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda tensor: tensor)
        with float64.paused(), torch.enable_grad(), torch.autocast("cuda", enabled=False), keeping:
            ctx.values = list(map(narrow, values, ctx.needs_input_grad[3:]))
            ctx.result, ctx.float64 = call(*ctx.values), float64
            return ctx.result.detach().double()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        wanted = ctx.needs_input_grad[3:]
        with ctx.float64.paused():
            leaves = [value for value, is_wanted in zip(ctx.values, wanted) if is_wanted]
            found = iter(torch.autograd.grad(ctx.result, leaves, grad.to(ctx.result.dtype)))
            return None, None, None, *(next(found).double() if is_wanted else None for is_wanted in wanted)
