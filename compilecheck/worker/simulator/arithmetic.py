"""The interpreter's elementwise operations, made to work on many programs and mended where a card differs."""

import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from compilecheck.worker.simulator import assembly, libdevice
from compilecheck.worker.simulator.blocks import Array, distinct, numbers, numpy_type, spread, stored, through_torch
from compilecheck.worker.simulator.budget import Allowance
from compilecheck.worker.simulator.errors import CannotSimulate

Handle = Any
_BITWISE = {np.add: np.bitwise_xor, np.subtract: np.bitwise_xor}  # numpy's True + True is True


class Arithmetic(InterpreterBuilder):
    """The stock builder sends most operations through the first four methods."""

    def __init__(self, budget: Allowance) -> None:
        super().__init__()
        self.budget = budget

    def unary_op(self, arg: Handle, op: Any) -> Handle:
        return self.compute(op, arg)

    def binary_op(self, lhs: Handle, rhs: Handle, op: Any) -> Handle:
        return self.compute(_BITWISE.get(op, op) if lhs.data.dtype == bool else op, lhs, rhs)

    def ternary_op(self, first: Handle, second: Handle, third: Handle, op: Any) -> Handle:
        return self.compute(op, first, second, third, dtype=third.dtype.scalar)

    def cast_impl(self, src: Handle, dst_type: Any) -> Handle:
        return self.compute(lambda values: values, src, dtype=dst_type.scalar)

    def compute(self, function: Callable[..., Array], *operands: Handle, dtype: Any = None) -> Handle:
        result = function(*(numbers(distinct(each.data), each.dtype) for each in operands))
        dtype = dtype or (tl.int1 if result.dtype == bool else operands[0].dtype)
        return self.result(stored(result, dtype), dtype, operands[-1])

    def result(self, values: Array, dtype: Any, like: Handle) -> Handle:
        self.budget.spend(values.size)
        return TensorHandle(spread(values, like.data.shape[1:]), dtype)

    def get_bf16(self, value: float) -> Handle:
        return self.cast_impl(self.get_fp32(value), tl.bfloat16)

    def create_select(self, condition: Handle, lhs: Handle, rhs: Handle) -> Handle:
        chosen = distinct(condition.data)
        chosen = chosen.reshape(chosen.shape + (1,) * (lhs.data.ndim - chosen.ndim))
        return self.result(np.where(chosen, distinct(lhs.data), distinct(rhs.data)), lhs.dtype, lhs)

    def create_fp_to_ui(self, src: Handle, dst_type: Any) -> Handle:
        return self.cast_impl(src, getattr(tl, f"uint{dst_type.scalar.primitive_bitwidth}"))

    def create_fp_to_fp(self, src: Handle, dst_type: Any, rounding: Any) -> Handle:
        if rounding is not None and rounding.name != "RTNE":
            raise CannotSimulate("the simulator can only round to the nearest value")
        return self.cast_impl(src, dst_type)

    def create_bitcast(self, src: Handle, dst_type: Any) -> Handle:
        dtype = dst_type.scalar
        if dtype.is_ptr() and (distinct(src.data) % max(1, dtype.element_ty.primitive_bitwidth // 8)).any():
            raise CannotSimulate("a kernel makes a pointer that is not aligned to its type")
        return TensorHandle(src.data.view(numpy_type(dtype)), dtype)

    create_int_to_ptr = create_ptr_to_int = create_bitcast

    def create_idiv(self, lhs: Handle, rhs: Handle) -> Handle:
        return self.compute(_quotient, lhs, rhs)

    def create_srem(self, lhs: Handle, rhs: Handle) -> Handle:
        return self.compute(lambda a, b: a - _quotient(a, b) * b, lhs, rhs)

    create_urem = create_srem

    def create_ashr(self, lhs: Handle, rhs: Handle) -> Handle:
        return self.compute(np.right_shift, lhs, rhs)

    def create_umulhi(self, lhs: Handle, rhs: Handle) -> Handle:
        return self.compute(_high_half, lhs, rhs)

    def create_minnumf(self, lhs: Handle, rhs: Handle) -> Handle:
        return self.compute(np.fmin, lhs, rhs)

    def create_maxnumf(self, lhs: Handle, rhs: Handle) -> Handle:
        return self.compute(np.fmax, lhs, rhs)

    def create_clampf(self, arg: Handle, low: Handle, high: Handle, nans: Any) -> Handle:
        smaller, larger = (np.fmin, np.fmax) if nans.name == "NONE" else (np.minimum, np.maximum)
        return self.compute(lambda x, a, b: smaller(larger(x, a), b), arg, low, high)

    def create_fma(self, x: Handle, y: Handle, z: Handle) -> Handle:
        return self.compute(libdevice.fma, x, y, z)

    def create_fabs(self, arg: Handle) -> Handle:
        return self.compute(np.abs, arg)

    def create_erf(self, arg: Handle) -> Handle:
        return self.compute(through_torch(torch.erf), arg)

    def create_rsqrt(self, arg: Handle) -> Handle:
        return self.compute(libdevice.rsqrt, arg)

    def create_inline_asm(self, text: str, constraints: str, args: list[Handle], *rest: Any) -> Any:
        result = self.compute(assembly.function(text), *args)
        return types.SimpleNamespace(get_result=lambda index: result)

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, args: list[Handle], dtype: Any, pure: bool
    ) -> Handle:
        return self.compute(libdevice.function(symbol), *args, dtype=dtype.scalar)


def _quotient(a: Array, b: Array) -> Array:
    """Rounds towards zero. Indices are never negative, and for those numpy's division is the same and far quicker."""
    return a // b if a.min() >= 0 and b.min() > 0 else (a - np.fmod(a, b)) // b


def _high_half(a: Array, b: Array) -> Array:
    unsigned, wide = f"u{a.itemsize}", np.uint64 if a.itemsize < 8 else object
    return (a.view(unsigned).astype(wide) * b.view(unsigned).astype(wide) >> 8 * a.itemsize).astype(unsigned)
