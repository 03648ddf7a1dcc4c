"""Catches generated CPU kernels that write past the end of a buffer.

Left alone, such a write aborts, corrupts values or does nothing, from run to run. With a marked
zone behind each buffer it shows every time, at exactly the sizes where it happens.
"""

import weakref
from typing import Any

import torch

from compilecheck.worker import channel

_MARK = 0xA5
_zones: list[tuple[Any, torch.Tensor, tuple[int, ...]]] = []
_RELEASE_BYTES = 256 << 20


def install() -> None:
    guards = torch._C._dynamo.guards
    if hasattr(guards, "_empty_strided_cpu"):
        guards._empty_strided_cpu = _allocate  # generated modules bind this name as they load


def _allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    if sum(zone.untyped_storage().nbytes() for _, zone, _ in _zones) > _RELEASE_BYTES:
        check(only_dead=True)
    span = 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    used = span * dtype.itemsize
    block = torch.empty(used + min(max(used, 4096), 1 << 20), dtype=torch.uint8, device="cpu")
    buffer = torch.empty(0, dtype=dtype, device="cpu").set_(block.untyped_storage(), 0, shape, strides)
    _zones.append((weakref.ref(buffer), block[used:].fill_(_MARK), tuple(shape)))
    return buffer


def check(only_dead: bool = False) -> None:
    alive = []
    for buffer, zone, shape in _zones:
        if only_dead and buffer() is not None:
            alive.append((buffer, zone, shape))
        elif len(touched := (zone != _MARK).nonzero()):
            reach = int(touched[-1]) + 1
            channel.finish(
                "overflow",
                overflow=f"a kernel wrote {reach} bytes past the end of a buffer of shape {shape}",
                direction="backward" if channel.current_phase() == "backward" else "forward",
            )
    _zones[:] = alive
