"""The memory that one launch can reach, with every access checked against its buffer.

A kernel gets made-up addresses, with its buffers far apart. So an address that has left its buffer
still tells which buffer it came from, and never lands in a neighbour.
"""

import ctypes
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from compilecheck.worker.simulator.blocks import Array
from compilecheck.worker.simulator.errors import CannotSimulate, OutOfBounds

_SHIFT = 48  # above every real address, so that one which a kernel reads from a tensor is recognised
_MIDDLE = 1 << (_SHIFT - 1)


@dataclasses.dataclass
class _Buffer:
    name: str
    tensor: torch.Tensor
    start: int  # the made-up address of its storage
    bytes: Array

    def positions(self, addresses: Array, dtype: Any) -> Array:
        return (addresses - self.start) >> (dtype.itemsize.bit_length() - 1)

    def items(self, dtype: Any) -> Array:
        return self.bytes[: len(self.bytes) // dtype.itemsize * dtype.itemsize].view(dtype)

    def holds(self, low: int, high: int, dtype: Any) -> bool:
        return self.start <= low and high + dtype.itemsize <= self.start + len(self.bytes)


class Memory:
    def __init__(self) -> None:
        self._buffers: dict[int, _Buffer] = {}
        self._undo: list[tuple[Array, Array, Array]] | None = None

    def address_of(self, name: str, tensor: torch.Tensor) -> int:
        """The whole storage is in bounds: a kernel may reach any part of it through a view."""
        storage = tensor.untyped_storage()
        if storage.device.type == "meta":
            raise CannotSimulate(f"the argument {name} has no memory")
        raw = (ctypes.c_uint8 * storage.nbytes()).from_address(storage.data_ptr())
        key = len(self._buffers) + 1
        self._buffers[key] = buffer = _Buffer(name, tensor, (key << _SHIFT) + _MIDDLE, np.frombuffer(raw, np.uint8))
        return buffer.start + tensor.storage_offset() * tensor.element_size()

    def checkpoint(self, needed: bool) -> None:
        self._undo = [] if needed else None

    def roll_back(self) -> None:
        while self._undo:
            items, positions, old = self._undo.pop()
            items[positions] = old

    def load(self, addresses: Array, mask: Array, other: Array, dtype: Any) -> Array:
        if buffer := self._holder(addresses, dtype):
            values = buffer.items(dtype).take(buffer.positions(addresses, dtype))
            return values if mask.all() else np.where(mask, values, other)
        addresses, mask, other = np.broadcast_arrays(addresses, mask, other)
        values = other.copy()
        for items, positions, chosen in self._checked(addresses, mask, dtype, "load"):
            values[chosen] = items.take(positions)
        return values

    def store(self, addresses: Array, mask: Array, values: Array) -> None:
        addresses, values, wide_mask = np.broadcast_arrays(addresses, values, mask)
        if mask.all() and (buffer := self._holder(addresses, values.dtype)):
            items, positions = buffer.items(values.dtype), buffer.positions(addresses, values.dtype)
            self._remember(items, positions)
            items[positions] = values
            return
        for items, positions, chosen in self._checked(addresses, wide_mask, values.dtype, "store"):
            self._remember(items, positions)
            items[positions] = values[chosen]

    def update(self, addresses: Array, mask: Array, dtype: Any, apply: Callable[[Array, Array, Array], Array]) -> Array:
        """An atomic operation. `apply` gets a buffer's items, positions in it and their lanes, and gives old values."""
        old = np.zeros(addresses.shape, dtype)
        for items, positions, chosen in self._checked(addresses, mask, dtype, "atomic update"):
            self._remember(items, positions)
            old[chosen] = apply(items, positions, chosen)
        return old

    def _remember(self, items: Array, positions: Array) -> None:
        if self._undo is not None:
            self._undo.append((items, positions, items.take(positions)))

    def _holder(self, addresses: Array, dtype: Any) -> _Buffer | None:
        """The buffer that holds all of these addresses, masked or not. This is the usual and the quick case."""
        low, high = int(addresses.min()), int(addresses.max())
        buffer = self._buffers.get(low >> _SHIFT)
        return buffer if buffer and buffer.holds(low, high, dtype) else None

    def _checked(self, addresses: Array, mask: Array, dtype: Any, access: str) -> Iterator[tuple[Array, Array, Array]]:
        """For each buffer that is accessed: its items, the positions in it, and the lanes that go there."""
        active = addresses[mask]
        if not active.size:
            return
        if buffer := self._holder(active, dtype):
            yield buffer.items(dtype), buffer.positions(active, dtype), mask
            return
        for key in np.unique(active >> _SHIFT).tolist():
            if key not in self._buffers:
                raise CannotSimulate("a kernel uses an address that comes from none of its arguments")
            buffer, chosen = self._buffers[key], mask & (addresses >> _SHIFT == key)
            items, positions = buffer.items(dtype), buffer.positions(addresses[chosen], dtype)
            outside = positions[(positions < 0) | (positions >= len(items))]
            if outside.size:
                raise OutOfBounds(f"out-of-bounds {access} of element {outside[0]} out of {len(items)}", buffer.name)
            yield items, positions, chosen


def unwritten(size: Any, stride: Any, dtype: torch.dtype, device: Any) -> torch.Tensor:
    """New memory, filled so that reading it before writing it gives the same wrong value every time."""
    tensor = torch.empty_strided(size, stride, dtype=dtype, device=device)
    # All ones is NaN in every floating type. For integers it would be -1, which is a valid index.
    byte = 0xFF if dtype.is_floating_point or dtype.is_complex else 1 if dtype == torch.bool else 0x5B
    ctypes.memset(tensor.data_ptr(), byte, tensor.untyped_storage().nbytes())
    return tensor
