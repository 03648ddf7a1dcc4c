"""Catches generated CPU kernels that write past the end of a buffer.

Left alone, such a write aborts, corrupts values or does nothing, from run to run. With a marked
zone behind each buffer it shows every time, at exactly the sizes where it happens.
"""

import weakref
from typing import Any

import torch

from compilecheck.protocol.outcomes import Overflow
from compilecheck.worker import channel
from compilecheck.worker.patches import Patches

_MARK = 0xA5
_RELEASE_BYTES = 256 << 20


class GuardZones:
    def __init__(self) -> None:
        self.on = True
        self._zones: list[tuple[Any, torch.Tensor, tuple[int, ...]]] = []
        self._bytes = 0

    def install(self, patches: Patches) -> None:
        guards = torch._C._dynamo.guards
        self._allocate_plainly = guards._empty_strided_cpu  # generated modules bind this name as they load
        patches.set(guards, "_empty_strided_cpu", self._allocate)

    def _allocate(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        if not self.on:
            return self._allocate_plainly(shape, strides, dtype)
        if self._bytes > _RELEASE_BYTES:
            self.check(only_dead=True)
        span = 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
        used = span * dtype.itemsize
        block = torch.empty(used + min(max(used, 4096), 1 << 20), dtype=torch.uint8, device="cpu")
        buffer = torch.empty(0, dtype=dtype, device="cpu").set_(block.untyped_storage(), 0, shape, strides)
        self._zones.append((weakref.ref(buffer), block[used:].fill_(_MARK), tuple(shape)))
        self._bytes += len(block)
        return buffer

    def check(self, only_dead: bool = False) -> None:
        zones, self._zones, self._bytes = self._zones, [], 0
        for buffer, zone, shape in zones:
            if only_dead and buffer() is not None:
                self._zones.append((buffer, zone, shape))
            elif len(touched := (zone != _MARK).nonzero()):
                detail = f"a kernel wrote {int(touched[-1]) + 1} bytes past the end of a buffer of shape {shape}"
                channel.finish(Overflow(detail, "backward" if channel.current_phase() == "backward" else "forward"))
