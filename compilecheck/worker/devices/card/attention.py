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
            aligned = functools.partial(kernel, "flash" in name)
            library.impl(name + suffix, functools.partial(run, operator, aligned), "CPU")


def run(operator: Any, kernel: Any, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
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


class Attention:
    """With `from_end`, a causal mask or a window lines the last query up with the last key, and not the first ones."""

    def __init__(self, given: dict[str, Any], from_end: bool, window: tuple[Any, Any] = (None, None)) -> None:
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
        before, after = window[0], 0 if given["is_causal"] else window[1]
        every = scores.new_ones(scores.shape[-2:], dtype=torch.bool)
        diagonal = scores.size(-1) - scores.size(-2) if from_end else 0
        if after is not None and after >= 0:
            scores = scores.masked_fill(every.triu(diagonal + after + 1), -math.inf)
        if before is not None and before >= 0:
            scores = scores.masked_fill(every.tril(diagonal - before - 1), -math.inf)
        self.log_total = scores.logsumexp(-1)
        self.weights = torch._safe_softmax(scores, -1)  # a row that is all masked gives zeros

    def kept(self, generator: torch.Generator | None) -> Any:
        """Drawn as torch's plain attention draws it, so that a run in float64 drops the same weights."""
        if not self.dropout:
            return 1
        kept = self.weights.new_empty(self.weights.shape).bernoulli_(1 - self.dropout, generator=generator)
        return kept / (1 - self.dropout or 1)

    def gradients(self, upstream: torch.Tensor, kept: Any) -> tuple[torch.Tensor, ...]:
        """Of the query, the key, the value and the scores."""
        upstream = upstream.to(self.wide)
        of_weights = upstream @ self.value.mT * kept
        of_scores = self.weights * (of_weights - (of_weights * self.weights).sum(-1, keepdim=True))
        of_key = self._per_key_head(of_scores.mT @ self.query * self.scale)
        of_value = self._per_key_head((self.weights * kept).mT @ upstream)
        return of_scores @ self.key * self.scale, of_key, of_value, of_scores

    def _per_key_head(self, gradient: torch.Tensor) -> torch.Tensor:
        return gradient.unflatten(1, (-1, self.groups)).sum(2)


def note_seed(given: dict[str, Any], results: tuple[Any, ...], names: list[str]) -> None:
    """Puts into a forward pass's results what its backward pass needs to draw the same dropout."""
    if given["dropout_p"]:
        state = torch.get_rng_state()
        seed = zlib.crc32(state.numpy().tobytes())
        _generator_states[seed] = state
        next(result for name, result in zip(names, results) if name in _SEEDS).view(torch.int64).fill_(seed)


def forward_generator(given: dict[str, Any]) -> torch.Generator:
    """For a backward pass: a generator in the state in which the forward pass found its own."""
    generator = torch.Generator()
    if given["dropout_p"]:
        seed = next(given[name] for name in _SEEDS if name in given)
        generator.set_state(_generator_states[int(seed.view(torch.int64).flatten()[0])])
    return generator


def _forward(from_end: bool, given: dict[str, Any], results: tuple[Any, ...], names: list[str]) -> None:
    attention = Attention(given, from_end)
    note_seed(given, results, names)
    results[0].copy_(attention.weights * attention.kept(None) @ attention.value)
    if results[1] is not None and results[1].numel():
        results[1].flatten(2)[..., : attention.log_total.shape[-1]] = attention.log_total


def _backward(from_end: bool, given: dict[str, Any], results: tuple[Any, ...], names: list[str]) -> None:
    attention = Attention(given, from_end)
    gradients = attention.gradients(next(iter(given.values())), attention.kept(forward_generator(given)))
    for result, gradient in zip(results, gradients):
        if result is not None:
            result.copy_(gradient.sum_to_size(result.shape))
