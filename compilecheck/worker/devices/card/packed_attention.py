"""CPU kernels for the attention operators under CUDA's fused ones, which also take sequences packed end to end.

Nested tensors and `varlen_attn` call them directly. Their tensors have the heads after the positions.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from compilecheck.worker.devices.card import attention
from compilecheck.worker.devices.card.limits import lacks

_KINDS = ("flash", "efficient", "cudnn")
_LACKING = ("seqused_k", "alibi_slopes", "block_table", "seqlen_k", "window_size", "bias", "attn_bias")


def register(library: Any) -> None:
    for kind in _KINDS:
        for direction, kernel in (("forward", _forward), ("backward", _backward)):
            name = f"_{kind}_attention_{direction}"
            if hasattr(torch.ops.aten, name):
                operator = getattr(torch.ops.aten, name).default
                library.impl(name, functools.partial(attention.run, operator, functools.partial(kernel, kind)), "CPU")


def _sequences(kind: str, given: dict[str, Any]) -> Iterator[tuple[Any, Any, attention.Attention]]:
    """For each sequence: how to find its part of a tensor like the query, and like the key, and its attention."""
    for name in _LACKING:
        if isinstance(given.get(name), torch.Tensor) or given.get(name):
            lacks(f"{kind} attention on packed sequences with {name}")
    starts: list[Any] = [given.get(f"cum_seq_{side}", given.get(f"cu_seqlens_{side}")) for side in "qk"]
    if starts[0] is not None and starts[0].numel():
        spans = [list(map(slice, each.tolist(), each.tolist()[1:])) for each in starts]
    elif kind == "cudnn":
        lacks("cuDNN's lower attention operator for sequences that are not packed")
    else:
        spans = [[slice(None)]] * 2
    mask_type = given.get("custom_mask_type", 0)
    options = {name: given[name] for name in ("dropout_p", "scale")} | {
        "is_causal": given.get("is_causal") or mask_type
    }
    window = given.get("window_size_left"), given.get("window_size_right")
    for of_query, of_key in (map(_part, pair) for pair in zip(*spans)):
        parts = {"query": of_query(given["query"]), "key": of_key(given["key"]), "value": of_key(given["value"])}
        yield of_query, of_key, attention.Attention(parts | options, kind == "flash" or mask_type == 2, window)


def _part(span: slice) -> Any:
    return lambda tensor: (tensor[None] if tensor.dim() == 3 else tensor)[:, span].transpose(1, 2)


def _forward(kind: str, given: dict[str, Any], results: tuple[Any, ...], names: list[str]) -> None:
    attention.note_seed(given, results, names)
    for number, (of_query, _, one) in enumerate(_sequences(kind, given)):
        of_query(results[0]).copy_(one.weights * one.kept(None) @ one.value)
        totals, length = results[1], one.log_total.shape[-1]
        if totals is None or not totals.numel():
            continue
        if totals.dim() == 2:  # heads, and all positions
            of_query(totals.T[..., None]).copy_(one.log_total[..., None])
        else:
            totals.flatten(2)[number : number + len(one.query), :, :length] = one.log_total


def _backward(kind: str, given: dict[str, Any], results: tuple[Any, ...], names: list[str]) -> None:
    generator = attention.forward_generator(given)
    for of_query, of_key, one in _sequences(kind, given):
        gradients = one.gradients(of_query(next(iter(given.values()))), one.kept(generator))
        for part, result, gradient in zip((of_query, of_key, of_key), results, gradients):
            part(result).copy_(gradient)
