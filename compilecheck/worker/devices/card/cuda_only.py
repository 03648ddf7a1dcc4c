"""Operators that torch has for CUDA alone: synchronised batch norm, products with four-bit weights, cuDNN's sampler."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_SAMPLING = 0, 0, True  # all that cuDNN does: bilinear, padded with zeros, with aligned corners


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _rows(x: Tensor) -> Tensor:
    """One for each channel."""
    return _wide(x).transpose(0, 1).flatten(1)


def _along_channels(x: Tensor, *values: Tensor) -> list[Tensor]:
    return [each.view(-1, *[1] * (x.dim() - 2)) for each in values]


def _statistics(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_rows(x), 1, correction=0)
    return mean, (variance + eps).rsqrt()


def _joined_statistics(
    x: Tensor,
    means: Tensor,
    scales: Tensor,
    running_mean: Any,
    running_var: Any,
    momentum: float,
    eps: float,
    counts: Any,
) -> tuple[Tensor, Tensor]:
    """A scale is one over a standard deviation. There is a row of means and of scales for each rank."""
    total = _wide(counts).sum()
    shares = (counts / total)[:, None]
    mean = (shares * means).sum(0)
    variance = (shares * (scales**-2 - eps + (means - mean) ** 2)).sum(0)
    for running, value in ((running_mean, mean), (running_var, variance * total / (total - 1))):
        if running is not None:
            running.copy_((1 - momentum) * running + momentum * value)
    return mean, (variance + eps).rsqrt()


def _normalised(x: Tensor, weight: Any, bias: Any, mean: Tensor, scale: Tensor, eps: float) -> Tensor:
    mean, scale, bias = _along_channels(
        x, mean, scale if weight is None else scale * weight, torch.zeros_like(mean) if bias is None else bias
    )
    return ((x - mean) * scale + bias).to(x.dtype)


def _gradient_sums(upstream: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Any, *wanted: bool) -> Any:
    plain, centred = _rows(upstream).sum(1), (_rows(upstream) * (_rows(x) - mean[:, None])).sum(1)
    dtype = plain.dtype if weight is None else weight.dtype
    return plain, centred, (centred * scale).to(dtype), plain.to(dtype, copy=True)


def _input_gradient(
    upstream: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Any,
    plain: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    total, factor = counts.sum(), scale if weight is None else scale * weight
    mean, shift, slope, factor = _along_channels(x, mean, plain / total, centred * scale**2 / total, factor)
    return ((upstream - shift - (x - mean) * slope) * factor).to(x.dtype)


def _packed(pairs: Tensor, tiles: int) -> Tensor:
    """Only the product reads the result, so the weights keep their order under the shape that a card gives."""
    padded = torch.nn.functional.pad(pairs, (0, 0, 0, -len(pairs) % 8)).contiguous()
    return padded.view(torch.int32).view(len(padded) // 8, -1, 32, tiles // 2).clone()


def _four_bit_product(x: Tensor, packed: Tensor, group: int, scales_and_zeros: Tensor) -> Tensor:
    pairs = packed.view(len(packed) * 8, -1).view(torch.uint8)
    levels = torch.stack([pairs >> 4, pairs & 15], -1).view(len(pairs), -1, group).float() - 8
    scales, zeros = scales_and_zeros.float().permute(2, 1, 0)[..., None]
    weights = (levels * scales + zeros).to(x.dtype).flatten(1)
    return (x.float() @ weights.float().T).to(x.dtype)


def _sampled(x: Tensor, grid: Tensor) -> Tensor:
    return torch.grid_sampler_2d(x, grid, *_SAMPLING)


def _sampling_gradients(x: Tensor, grid: Tensor, upstream: Tensor) -> tuple[Tensor, Tensor]:
    return torch.ops.aten.grid_sampler_2d_backward(upstream, x, grid, *_SAMPLING, [True, True])


OPERATORS: dict[str, Callable[..., Any]] = {
    "batch_norm_stats": _statistics,
    "batch_norm_gather_stats_with_counts": _joined_statistics,
    "batch_norm_elemt": _normalised,
    "batch_norm_backward_reduce": _gradient_sums,
    "batch_norm_backward_elemt": _input_gradient,
    "cudnn_grid_sampler": _sampled,
    "cudnn_grid_sampler_backward": _sampling_gradients,
    "_convert_weight_to_int4pack": _packed,
    "_weight_int4pack_mm": _four_bit_product,
}
