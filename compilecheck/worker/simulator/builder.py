"""Triton's interpreter, running a batch of programs in step: operations on shapes and on memory."""

import math
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import interpreter as native
from triton.runtime.interpreter import InterpreterBuilder, InterpreterOptions, TensorHandle

from compilecheck.worker.simulator.arithmetic import Arithmetic, Handle
from compilecheck.worker.simulator.blocks import Array, distinct, numbers, numpy_type, shape_of, spread, stored
from compilecheck.worker.simulator.budget import Allowance
from compilecheck.worker.simulator.errors import CannotSimulate, DeviceAssert
from compilecheck.worker.simulator.memory import Memory

LANES = 1 << 18  # values in one operation: enough to outweigh Python, and few enough for the processor's cache


class TooWide(Exception):
    """Only this many programs fit into one batch."""

    def __init__(self, programs: int) -> None:
        self.programs = programs


class Builder(Arithmetic):
    def __init__(self, grid: tuple[int, ...], memory: Memory, budget: Allowance, asserts: bool) -> None:
        super().__init__(budget)
        self.options = InterpreterOptions(debug=asserts, sanitize_overflow=False)
        self.grid_dim, self.memory = grid, memory
        self.programs: Array = None  # the batch, as positions in the flattened grid
        self.used_atomics = False
        self.accesses = 0  # of single elements, by the batch

    def _block(self, data: Array, shape: Any, dtype: Any) -> Handle:
        block = shape_of(shape)
        fit = max(1, LANES // math.prod(block))
        if len(self.programs) > fit:
            raise TooWide(fit)
        return TensorHandle(spread(data, block), dtype)

    def create_get_program_id(self, axis: int) -> Handle:
        ids = self.programs // math.prod(self.grid_dim[:axis]) % self.grid_dim[axis]
        return TensorHandle(ids.astype(np.int32), tl.int32)

    def create_make_range(self, block_type: Any, start: int, stop: int) -> Handle:
        return self._block(np.arange(start, stop, dtype=np.int32)[None], [stop - start], tl.int32)

    def create_splat(self, block_type: Any, arg: Handle) -> Handle:
        return self._block(arg.data.reshape(-1, *[1] * len(block_type.shape)), block_type.shape, arg.dtype)

    def create_unsplat(self, arg: Handle) -> Handle:
        return TensorHandle(arg.data.reshape(-1), arg.dtype)

    def create_broadcast(self, arg: Handle, shape: Any) -> Handle:
        return self._block(arg.data, shape, arg.dtype)

    def create_expand_dims(self, arg: Handle, axis: int) -> Handle:
        return TensorHandle(arg.data[(slice(None),) * (axis + 1) + (None,)], arg.dtype)

    def create_reshape(self, arg: Handle, shape: Any, may_reorder: bool) -> Handle:
        return TensorHandle(arg.data.reshape(-1, *shape_of(shape)), arg.dtype)

    def create_trans(self, arg: Handle, order: Any) -> Handle:
        return TensorHandle(arg.data.transpose(0, *(axis + 1 for axis in shape_of(order))), arg.dtype)

    def create_join(self, lhs: Handle, rhs: Handle) -> Handle:
        return TensorHandle(np.stack(np.broadcast_arrays(lhs.data, rhs.data), axis=-1), lhs.dtype)

    def create_cat(self, lhs: Handle, rhs: Handle) -> Handle:
        return TensorHandle(np.concatenate(np.broadcast_arrays(lhs.data, rhs.data), axis=1), lhs.dtype)

    def create_gather(self, src: Handle, indices: Handle, axis: int) -> Handle:
        return TensorHandle(np.take_along_axis(src.data, indices.data, axis + 1), src.dtype)

    def create_dot(self, a: Handle, b: Handle, total: Handle, *precision: Any) -> Handle:
        start = numbers(total.data, total.dtype)
        lhs, rhs = (np.ascontiguousarray(numbers(each.data, each.dtype), start.dtype) for each in (a, b))
        return self.result(stored(lhs @ rhs + start, total.dtype), total.dtype, total)

    def create_assert(self, condition: Handle, message: str) -> None:
        if not distinct(condition.data).all():
            raise DeviceAssert(f"device-side assert triggered: {message}")

    def create_addptr(self, ptr: Handle, offset: Handle) -> Handle:
        step = np.multiply(distinct(offset.data), _pointee(ptr).itemsize, dtype=np.int64, casting="unsafe")
        return self.result((_addresses(ptr) + step).view(np.uint64), ptr.dtype, ptr)

    def create_load(self, ptr: Handle, *hints: Any) -> Handle:
        return self.create_masked_load(ptr, self.get_int1(True), None)

    def create_masked_load(self, ptr: Handle, mask: Handle, other: Handle, *hints: Any) -> Handle:
        dtype = _pointee(ptr)
        fill = np.zeros(1, dtype) if other is None else distinct(other.data)
        self._count(ptr, mask)
        values = self.memory.load(_addresses(ptr), distinct(mask.data), fill, dtype)
        return self.result(values, ptr.dtype.element_ty, ptr)

    def create_store(self, ptr: Handle, value: Handle, *hints: Any) -> None:
        self.create_masked_store(ptr, value, self.get_int1(True))

    def create_masked_store(self, ptr: Handle, value: Handle, mask: Handle, *hints: Any) -> None:
        self.budget.spend(ptr.data.size)
        self._count(ptr, mask)
        self.memory.store(_addresses(ptr), distinct(mask.data), distinct(value.data))

    def _count(self, ptr: Handle, mask: Handle) -> None:
        active, lanes = distinct(mask.data), len(self.programs) * math.prod(ptr.data.shape[1:])
        self.accesses += int(np.count_nonzero(active)) * lanes // active.size

    def _lanes(self, *handles: Handle) -> list[Array]:
        """One entry for each lane of each program: an atomic counts as often as it is repeated."""
        self.used_atomics = True
        shape = (len(self.programs), *handles[0].data.shape[1:])
        self.budget.spend(math.prod(shape))
        return [np.broadcast_to(handle.data, shape) for handle in handles]

    def create_atomic_rmw(self, op: Any, ptr: Handle, value: Handle, mask: Handle, order: Any, scope: Any) -> Handle:
        addresses, values, active = self._lanes(ptr, value, mask)
        self._count(ptr, mask)
        op, order = self.ir_rmw_op_to_interpreter_rmw_op[op], self.ir_sem_to_interpreter_sem[order]

        def apply(items: Array, positions: Array, chosen: Array) -> Array:
            if op == native.RMW_OP.FADD and items.itemsize == 2:
                return self._add_in_turns(items, positions, values[chosen], value.dtype)
            # These arrays are dense, which the native code takes for granted.
            return native.atomic_rmw(op, _real(items, positions), values[chosen], active[chosen], order)

        return TensorHandle(self.memory.update(addresses.view(np.int64), active, values.dtype, apply), value.dtype)

    def _add_in_turns(self, items: Array, positions: Array, values: Array, dtype: Any) -> Array:
        """Half precision, rounded after each addition. A turn serves each position once."""
        old, waiting = np.empty_like(values), np.arange(len(positions))
        while len(waiting):
            self.budget.spend(len(waiting))
            at, firsts = np.unique(positions[waiting], return_index=True)
            turn, waiting = waiting[firsts], np.delete(waiting, firsts)
            old[turn] = items[at]
            items[at] = stored(numbers(old[turn], dtype) + numbers(values[turn], dtype), dtype)
        return old

    def create_atomic_cas(self, ptr: Handle, expected: Handle, value: Handle, order: Any, scope: Any) -> Handle:
        addresses, wanted, values = self._lanes(ptr, expected, value)
        order = self.ir_sem_to_interpreter_sem[order]

        def apply(items: Array, positions: Array, chosen: Array) -> Array:
            return native.atomic_cas(_real(items, positions), wanted[chosen], values[chosen], order)

        everywhere = np.ones(addresses.shape, bool)
        return TensorHandle(self.memory.update(addresses.view(np.int64), everywhere, values.dtype, apply), value.dtype)

    def create_advance(self, ptr: Any, offsets: list[Handle]) -> Any:
        moved = [self.create_add(old, step) for old, step in zip(ptr.offsets, offsets)]
        return self.create_make_block_ptr(ptr.base, ptr.shape, ptr.strides, moved, ptr.block_shape, ptr.order)

    def _tile(self, ptr: Any, checked: Any) -> tuple[Handle, Handle]:
        """A block pointer as plain pointers and a mask."""
        block = shape_of(ptr.block_shape)
        steps, inside = 0, np.ones([1] * (len(block) + 1), bool)
        for axis, (start, stride, size) in enumerate(zip(ptr.offsets, ptr.strides, ptr.shape)):
            start, stride, size = (each.data.reshape(-1, *[1] * len(block)) for each in (start, stride, size))
            at = start + np.arange(block[axis]).reshape(-1, *[1] * (len(block) - axis - 1))
            steps = steps + at * stride
            if axis in checked:
                inside = inside & (at >= 0) & (at < size)
        base = self.create_splat(tl.block_type(ptr.base.dtype, list(block)), ptr.base)
        return self.create_addptr(base, TensorHandle(steps, tl.int64)), TensorHandle(inside, tl.int1)

    def create_tensor_pointer_load(self, ptr: Any, checked: Any, padding: Any, *hints: Any) -> Handle:
        fill = self.get_fp32(math.nan if padding is not None and padding.name == "PAD_NAN" else 0)
        return self.create_masked_load(*self._tile(ptr, checked), self.cast_impl(fill, ptr.base.dtype.element_ty))

    def create_tensor_pointer_store(self, ptr: Any, value: Handle, checked: Any, *hints: Any) -> None:
        pointers, inside = self._tile(ptr, checked)
        self.create_masked_store(pointers, value, inside)


def _addresses(ptr: Handle) -> Array:
    return distinct(ptr.data).view(np.int64)


def _pointee(ptr: Handle) -> Any:
    return numpy_type(ptr.dtype.element_ty)


def _real(items: Array, positions: Array) -> Array:
    return (positions * items.itemsize + items.ctypes.data).view(np.uint64)


def _refuse(name: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise CannotSimulate(f"the simulator lacks Triton's operation {name.removeprefix('create_')}")

    return refuse


# A stock operation that is not known to work on a batch could give a wrong value, so none is inherited.
_BATCHED = {
    "unary_op",
    "binary_op",
    "ternary_op",
    "cast_impl",
    "create_idiv",
    "create_masked_load",
    "create_masked_store",
}
_HARMLESS = {"create_split", "create_get_num_programs", "create_barrier", "create_make_block_ptr"}
for _name, _stock in vars(InterpreterBuilder).items():
    if _name.startswith("create_") and getattr(Builder, _name) is _stock and _name not in _HARMLESS:
        _uses = set(_stock.__code__.co_names)
        if "data" in _uses or not _uses & _BATCHED:
            setattr(Builder, _name, _refuse(_name))
