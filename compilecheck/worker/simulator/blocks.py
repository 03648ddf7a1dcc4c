"""The values of many programs at once, as numpy arrays.

The first axis of every array runs over the programs, and has length 1 if they all agree. The other
axes are the shape of the Triton block. A broadcast axis stays a view with stride 0, so that each
distinct value is computed once.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import _get_np_dtype as storage_type

from compilecheck.worker.simulator.errors import CannotSimulate

Array = Any
_FLOAT8 = {"fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}
_ALL, _FIRST = slice(None), slice(0, 1)


def distinct(array: Array) -> Array:
    """The array with each broadcast axis cut to length 1."""
    strides = array.strides
    return array[tuple(_ALL if stride else _FIRST for stride in strides)] if 0 in strides else array


def spread(array: Array, block: tuple[int, ...]) -> Array:
    return array if array.shape[1:] == block else np.broadcast_to(array, (len(array), *block))


def numbers(array: Array, dtype: Any) -> Array:
    """Values that numpy can compute with. The interpreter keeps bfloat16 and float8 as raw bits."""
    if dtype.name == "bf16":
        return (array.astype(np.uint32) << 16).view(np.float32)
    if dtype.name.startswith("fp8"):
        return torch.from_numpy(array.copy()).view(_float8(dtype)).float().numpy()
    return array.astype(np.float32) if dtype.name == "fp16" else array


def stored(array: Array, dtype: Any) -> Array:
    """The reverse of `numbers`. It rounds to the nearest value, where the stock interpreter truncates."""
    if dtype.name == "bf16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16().view(torch.uint16).numpy()
    if dtype.name.startswith("fp8"):  # Triton's conversion saturates
        narrow = _float8(dtype)
        largest = torch.finfo(narrow).max
        return torch.from_numpy(array.astype(np.float32)).clamp(-largest, largest).to(narrow).view(torch.uint8).numpy()
    return array.astype(numpy_type(dtype), copy=False)


_NUMPY_TYPES: dict[str, Any] = {}


def numpy_type(dtype: Any) -> Any:
    if dtype.name not in _NUMPY_TYPES:  # the interpreter builds its table anew for each call
        _NUMPY_TYPES[dtype.name] = storage_type(dtype)
    return _NUMPY_TYPES[dtype.name]


def _float8(dtype: Any) -> Any:
    if dtype.name not in _FLOAT8:
        raise CannotSimulate(f"the simulator has no type {dtype.name}")
    return _FLOAT8[dtype.name]


def through_torch(function: Callable[..., Any]) -> Callable[..., Array]:
    """A function that numpy lacks, taken from torch."""
    return lambda *arrays: function(*(torch.from_numpy(np.array(array)) for array in arrays)).numpy()


def shape_of(block_type: Any) -> tuple[int, ...]:
    return tuple(tl.core._unwrap_if_constexpr(size) for size in block_type)
