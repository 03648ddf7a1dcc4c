"""Operators in which CUDA and the CPU differ by more than rounding, written with other operators of the card."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from compilecheck.worker.devices.card.limits import lacks

aten = torch.ops.aten
WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}


def widened(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Computes in 32 bits, and gives each result the dtype that it has on CUDA."""
    meta_args, meta_kwargs = pytree.tree_map(_on_meta, (args, kwargs))
    try:
        expected = operator(*meta_args, **meta_kwargs)
    except NotImplementedError:
        lacks(f"the operator {operator} in half precision")
    wide_args, wide_kwargs = pytree.tree_map(_wider, (args, kwargs))
    results = operator(*wide_args, **wide_kwargs)
    names = [each.name for each in operator._schema.arguments]
    given, wide = dict(zip(names, args)) | kwargs, dict(zip(names, wide_args)) | wide_kwargs
    written = {}
    for each in operator._schema.arguments:
        if each.is_write or each.name.startswith("running_"):  # which a batch norm does not declare
            for own, copy in zip(pytree.tree_leaves(given.get(each.name)), pytree.tree_leaves(wide.get(each.name))):
                if own is not copy:
                    written[id(copy)] = (
                        own.resize_(copy.shape).copy_(copy) if own.shape != copy.shape else own.copy_(copy)
                    )

    def narrowed(result: Any, like: Any) -> Any:
        if not isinstance(result, torch.Tensor) or like is None:
            return result
        return written[id(result)] if id(result) in written else result.to(like.dtype)

    if isinstance(results, tuple | list):
        return type(results)(list(map(narrowed, results, expected)))
    return narrowed(results, expected)


def _on_meta(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.is_cuda:
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return torch.device("meta") if isinstance(value, torch.device) else value


def _wider(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(WIDER.get(value.dtype, value.dtype))
    return WIDER.get(value, value) if isinstance(value, torch.dtype) else value


def _softmax(operator: Any, x: torch.Tensor, dim: int, half_to_float: bool) -> torch.Tensor:
    result = operator(x.float(), dim, False)
    return result if half_to_float else result.to(x.dtype)


def _softmax_backward(operator: Any, upstream: torch.Tensor, result: torch.Tensor, dim: int, dtype: Any) -> Any:
    return operator(upstream.float(), result.float(), dim, torch.float32).to(dtype)


def _norm(operator: Any, x: torch.Tensor, *args: Any) -> tuple[torch.Tensor, ...]:
    """CUDA keeps the statistics in float32."""
    wide = list(map(_wider, args))
    result, *statistics = operator(x.float(), *wide)
    for described, own, copy in zip(operator._schema.arguments[1:], args, wide):
        if described.name.startswith("running_") and own is not copy:
            own.copy_(copy)
    return result.to(x.dtype), *statistics


def _norm_backward(operator: Any, upstream: torch.Tensor, *args: Any) -> tuple[torch.Tensor | None, ...]:
    weight = dict(zip((each.name for each in operator._schema.arguments[1:]), args))["weight"]
    dtypes = upstream.dtype, *[(upstream if weight is None else weight).dtype] * 2
    gradients = operator(upstream.float(), *map(_wider, args))
    return tuple(None if each is None else each.to(dtype) for each, dtype in zip(gradients, dtypes))


def _scaled_product(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    bias: torch.Tensor | None = None,
    scale_result: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> torch.Tensor:
    """Scales for a whole tensor, or for its rows. CUDA ignores `scale_result` unless the result is float8."""
    fake = pytree.tree_map(_on_meta, (a, b, scale_a, scale_b, bias, scale_result))
    dtype = aten._scaled_mm.default(*fake, out_dtype, use_fast_accum).dtype
    if scale_a.dtype != torch.float32 or scale_a.numel() not in (1, len(a)) or scale_b.numel() not in (1, b.size(1)):
        lacks("float8 products with scales for blocks")
    product = a.float() @ b.float() * scale_a * scale_b
    product = product if bias is None else product + bias
    return (product * scale_result if scale_result is not None and dtype.itemsize == 1 else product).to(dtype)


def _into(function: Callable[..., torch.Tensor], /, *args: Any, out: torch.Tensor, **kwargs: Any) -> torch.Tensor:
    result = function(*args, **kwargs)
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def _product_as(operator: Any, /, *args: Any, **kwargs: Any) -> torch.Tensor:
    *factors, dtype = args
    return operator(*map(_wider, factors), **kwargs).to(dtype)


def _for(stand_in: Callable[..., Any], *names: str) -> dict[str, Callable[..., Any]]:
    return {name: functools.partial(stand_in, getattr(aten, name).default) for name in names}


_ASK_FOR_A_LIBRARY = ("_use_cudnn_ctc_loss", "_use_miopen_ctc_loss")
_PRODUCTS = {name: functools.partial(_product_as, getattr(aten, name)) for name in ("mm", "bmm", "addmm", "baddbmm")}

# Each takes the calls whose first argument is a float of less than 32 bits, and those that the CPU refuses.
BY_NAME: dict[str, Callable[..., Any]] = {
    **_for(_softmax, "_softmax", "_log_softmax"),
    **_for(_softmax_backward, "_softmax_backward_data", "_log_softmax_backward_data"),
    **_for(_norm, "native_layer_norm", "native_batch_norm", "_native_batch_norm_legit"),
    **_for(_norm_backward, "native_layer_norm_backward", "native_batch_norm_backward"),
    **_for(widened, "_fft_r2c", "_fft_c2r", "_fft_c2c"),
    **{f"{name}.dtype": product for name, product in _PRODUCTS.items()},
    **{f"{name}.dtype_out": functools.partial(_into, product) for name, product in _PRODUCTS.items()},
    "_scaled_mm": _scaled_product,
    "_scaled_mm.out": functools.partial(_into, _scaled_product),
    "histc": lambda x, *args: aten.histc(x.double(), *args).to(x.dtype),  # CUDA counts integers too
    "record_stream": lambda tensor, stream: None,
    **{name + form: lambda *_: False for name in _ASK_FOR_A_LIBRARY if hasattr(aten, name) for form in ("", ".Tensor")},
}
