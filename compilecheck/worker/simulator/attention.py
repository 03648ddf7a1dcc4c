"""CPU kernels for CUDA's three fused attention operators, with the shapes and strides that CUDA gives."""

import functools
import math
import zlib
from typing import Any

import torch
from torch.utils import _pytree as pytree

_OPERATORS = [f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn")]
_SEEDS = ("philox_seed", "rng_state")
_generator_states: dict[int, torch.Tensor] = {}  # by seed, so that a backward pass can draw its forward's dropout


def register(library: Any) -> None:
    for name in _OPERATORS:
        for suffix, kernel in (("", _forward), ("_backward", _backward)):
            operator = getattr(torch.ops.aten, name + suffix).default
            library.impl(name + suffix, functools.partial(_run, operator, kernel), "CPU")


def _run(operator: Any, kernel: Any, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    schema = operator._schema
    given = {each.name: each.default_value for each in schema.arguments}
    given |= dict(zip(given, args)) | kwargs
    on_meta = pytree.tree_map_only(torch.Tensor, lambda tensor: _like(tensor, "meta"), given)
    results = pytree.tree_map_only(torch.Tensor, lambda tensor: _like(tensor, "cpu").zero_(), operator(**on_meta))
    with torch.autocast("cpu", enabled=False):
        kernel(given, results, [each.name for each in schema.returns])
    return results


def _like(tensor: torch.Tensor, device: str) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


class _Attention:
    def __init__(self, given: dict[str, Any]) -> None:
        query, bias = given["query"], given.get("attn_bias")
        self.wide = torch.promote_types(query.dtype, torch.float32)
        self.groups, self.dropout = query.shape[1] // given["key"].shape[1], given["dropout_p"]
        self.query = query.to(self.wide)
        self.key, self.value = (
            given[name].to(self.wide).repeat_interleave(self.groups, 1) for name in ("key", "value")
        )
        self.scale = 1 / math.sqrt(query.shape[-1]) if given["scale"] is None else given["scale"]
        scores = self.query @ self.key.mT * self.scale
        if bias is not None:
            scores = scores + bias
        if given["is_causal"]:
            scores = scores.masked_fill(scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
        self.log_total = scores.logsumexp(-1)
        self.weights = torch._safe_softmax(scores, -1)  # a row that is all masked gives zeros

    def kept(self, generator: torch.Generator | None) -> Any:
        """Drawn as torch's plain attention draws it, so that a run in float64 drops the same weights."""
        if not self.dropout:
            return 1
        kept = self.weights.new_empty(self.weights.shape).bernoulli_(1 - self.dropout, generator=generator)
        return kept / (1 - self.dropout or 1)

    def per_key_head(self, gradient: torch.Tensor) -> torch.Tensor:
        return gradient.unflatten(1, (-1, self.groups)).sum(2)


def _forward(given: dict[str, Any], results: tuple[Any, ...], names: list[str]) -> None:
    attention = _Attention(given)
    if attention.dropout:
        state = torch.get_rng_state()
        seed = zlib.crc32(state.numpy().tobytes())
        _generator_states[seed] = state
        next(result for name, result in zip(names, results) if name in _SEEDS).view(torch.int64).fill_(seed)
    results[0].copy_(attention.weights * attention.kept(None) @ attention.value)
    if results[1] is not None and results[1].numel():
        results[1].flatten(2)[..., : attention.log_total.shape[-1]] = attention.log_total


def _backward(given: dict[str, Any], results: tuple[Any, ...], names: list[str]) -> None:
    attention, generator = _Attention(given), torch.Generator()
    if attention.dropout:
        generator.set_state(_generator_states[int(given["philox_seed"].view(torch.int64).flatten()[0])])
    upstream, weights, kept = (
        next(iter(given.values())).to(attention.wide),
        attention.weights,
        attention.kept(generator),
    )
    of_weights = upstream @ attention.value.mT * kept
    of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True))
    results[0].copy_(of_scores @ attention.key * attention.scale)
    results[1].copy_(attention.per_key_head(of_scores.mT @ attention.query * attention.scale))
    results[2].copy_(attention.per_key_head((weights * kept).mT @ upstream))
    if len(results) > 3 and results[3] is not None:
        results[3].copy_(of_scores.sum_to_size(results[3].shape))
