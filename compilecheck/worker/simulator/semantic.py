"""Triton's own rules for types and shapes, with reductions and scans done a whole level at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import TensorHandle

from compilecheck.worker.simulator.blocks import Array, numbers, numpy_type, spread, stored


class _SignedAsTyped(type):
    """Stands in for the class `tl.tensor`. Triton's IR has no unsigned types, but numpy needs them."""

    def __call__(cls, handle: Any, typed: Any) -> Any:
        if isinstance(handle, TensorHandle) and handle.dtype is not typed.scalar:
            handle = TensorHandle(handle.data.view(numpy_type(typed.scalar)), typed.scalar)
        return tl.tensor(handle, typed)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, tl.tensor)


class Semantic(TritonSemantic):
    tensor = _SignedAsTyped("tensor", (), {})

    def __init__(self, builder: Any, call: Callable[..., Any]) -> None:
        super().__init__(builder)
        self.call = call

    def atomic_min(self, ptr: Any, val: Any, mask: Any, sem: str, scope: str) -> Any:
        """Triton takes floats for integers, as here, but gives one half of the result the type of a pointer."""
        ptr, val, mask = self.atom_red_typechecking_impl(ptr, val, mask, "min")
        if val.dtype not in (tl.float32, tl.float64):
            return super().atomic_min(ptr, val, mask, sem, scope)
        signed, unsigned = (getattr(tl, f"{kind}{val.dtype.primitive_bitwidth}") for kind in ("int", "uint"))
        is_negative = self._signbit(val)

        def update(atomic: Any, dtype: Any, lanes: Any) -> Any:
            operands = self.bitcast(ptr, tl.pointer_type(dtype)), self.bitcast(val, dtype), self.and_(mask, lanes)
            return self.bitcast(atomic(*operands, sem, scope), val.dtype)

        of_others = update(super().atomic_min, signed, self.not_(is_negative))
        return self.where(is_negative, update(self.atomic_max, unsigned, is_negative), of_others)

    def reduction(self, inputs: Any, axis: int | None, region: Any) -> tuple[Any, ...]:
        combine, dtypes, parts = _combine_function(region), [each.dtype for each in inputs], _arrays(inputs)
        if axis is None:
            parts, axis = [part.reshape(len(part), -1) for part in parts], 0
        before = (slice(None),) * (axis + 1)
        if combine is tl.standard._sum_combine:
            self.builder.budget.spend(parts[0].size)
            parts = [stored(numbers(parts[0], dtypes[0]).sum(axis + 1, keepdims=True), dtypes[0])]
        while parts[0].shape[axis + 1] > 1:
            even, odd = ([part[(*before, slice(first, None, 2))] for part in parts] for first in (0, 1))
            parts = self._combine(combine, even, odd, dtypes)
        return tuple(_tensor(part.squeeze(axis + 1), dtype) for part, dtype in zip(parts, dtypes))

    def associative_scan(self, inputs: Any, axis: int, region: Any, reverse: bool) -> tuple[Any, ...]:
        """Joins neighbouring runs of 1, 2, 4... values, by giving the right run the left one's total."""
        combine, dtypes = _combine_function(region), [each.dtype for each in inputs]
        order = slice(None, None, -1 if reverse else 1)
        parts = [np.moveaxis(part, axis + 1, -1)[..., order].copy() for part in np.broadcast_arrays(*_arrays(inputs))]
        for level in range(parts[0].shape[-1].bit_length() - 1):
            pairs = [part.reshape(len(part), -1, 2, 1 << level) for part in parts]
            right = [pair[:, :, 1] for pair in pairs]
            totals = [spread(pair[:, :, 0, -1:], right[0].shape[1:]) for pair in pairs]
            for run, joined in zip(right, [each.copy() for each in self._combine(combine, totals, right, dtypes)]):
                run[...] = joined
        return tuple(_tensor(np.moveaxis(part[..., order], -1, axis + 1), dtype) for part, dtype in zip(parts, dtypes))

    def _combine(self, combine: Any, left: list[Array], right: list[Array], dtypes: list[Any]) -> list[Array]:
        results = self.call(combine, *map(_tensor, left + right, dtypes * 2))
        results = results if isinstance(results, tuple) else (results,)
        return _arrays([self.broadcast_impl_shape(each, list(left[0].shape[1:])) for each in results])


def _combine_function(region: Any) -> Any:
    """Triton hands over only the closure that would build the function's IR."""
    found = region.__closure__[region.__code__.co_freevars.index("combine_fn")].cell_contents
    return tl.core._unwrap_if_constexpr(found)


def _arrays(tensors: Any) -> list[Array]:
    return [tensor.handle.data for tensor in tensors]


def _tensor(data: Array, dtype: Any) -> Any:
    return tl.tensor(TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape[1:])) if data.ndim > 1 else dtype)
