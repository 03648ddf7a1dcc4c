"""Recurrent layers, which on CUDA go to cuDNN or to fused cells that the CPU does not have."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

LAYERS = [f"{kind}.{form}" for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("input", "data")]


def layer(name: str, /, *args: Any) -> Any:
    """Without cuDNN, torch goes through the cells."""
    kind, _, form = name.partition(".")
    was_enabled = torch._C._get_cudnn_enabled()
    torch._C._set_cudnn_enabled(False)
    try:
        return getattr(getattr(torch.ops.aten, kind), form)._op_dk(
            torch._C.DispatchKey.CompositeImplicitAutograd, *args
        )
    finally:
        torch._C._set_cudnn_enabled(was_enabled)


def _wide(gates: Tensor, bias: Tensor | None = None) -> Tensor:
    gates = gates.to(torch.promote_types(gates.dtype, torch.float32))
    return gates if bias is None else gates + bias


def _as(like: Tensor, *results: Tensor | None) -> tuple[Tensor | None, ...]:
    return tuple(None if each is None else each.to(like.dtype).contiguous() for each in results)


def _lstm(inputs: Tensor, hidden: Tensor, cell: Tensor, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    admit, forget, new, emit = (_wide(inputs, input_bias) + _wide(hidden, hidden_bias)).chunk(4, 1)
    admit, forget, new, emit = admit.sigmoid(), forget.sigmoid(), new.tanh(), emit.sigmoid()
    next_cell = forget * cell + admit * new
    return _as(inputs, emit * next_cell.tanh(), next_cell, torch.cat([admit, forget, new, emit], 1))


def _lstm_backward(of_output: Any, of_cell: Any, cell: Tensor, next_cell: Tensor, saved: Tensor, has_bias: bool) -> Any:
    admit, forget, new, emit = _wide(saved).chunk(4, 1)
    of_output, squashed = 0 if of_output is None else of_output, _wide(next_cell).tanh()
    of_cell = of_output * emit * (1 - squashed**2) + (0 if of_cell is None else of_cell)
    of_gates = torch.cat(
        [
            of_cell * new * admit * (1 - admit),
            of_cell * cell * forget * (1 - forget),
            of_cell * admit * (1 - new**2),
            of_output * squashed * emit * (1 - emit),
        ],
        1,
    )
    return _as(saved, of_gates, of_cell * forget, of_gates.sum(0) if has_bias else None)


def _gru(inputs: Tensor, hidden: Tensor, state: Tensor, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    given, kept = _wide(inputs, input_bias).chunk(3, 1), _wide(hidden, hidden_bias).chunk(3, 1)
    reset, update = (given[0] + kept[0]).sigmoid(), (given[1] + kept[1]).sigmoid()
    new = (given[2] + reset * kept[2]).tanh()
    return _as(inputs, new + update * (state - new), torch.cat([reset, update, new, state, kept[2]], 1))


def _gru_backward(upstream: Tensor, saved: Tensor, has_bias: bool) -> Any:
    reset, update, new, state, kept = _wide(saved).chunk(5, 1)
    of_update = upstream * (state - new) * update * (1 - update)
    of_new = upstream * (1 - update) * (1 - new**2)
    of_reset = of_new * kept * reset * (1 - reset)
    of_gates = torch.cat([of_reset, of_update, of_new], 1), torch.cat([of_reset, of_update, of_new * reset], 1)
    return _as(saved, *of_gates, upstream * update, *(each.sum(0) if has_bias else None for each in of_gates))


CELLS: dict[str, Callable[..., Any]] = {
    "_thnn_fused_lstm_cell": _lstm,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_backward,
    "_thnn_fused_gru_cell": _gru,
    "_thnn_fused_gru_cell_backward": _gru_backward,
}
