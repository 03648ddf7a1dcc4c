"""Runs every program of a kernel's grid, as many at once as stay in step."""

import heapq
import math
import traceback
from typing import Any

import numpy as np
import torch
import triton.language as tl
from torch.utils._python_dispatch import _disable_current_modes
from triton.runtime.interpreter import TensorHandle

from compilecheck.worker.simulator import syntax
from compilecheck.worker.simulator.blocks import Array, numpy_type, stored
from compilecheck.worker.simulator.budget import Allowance
from compilecheck.worker.simulator.builder import LANES, Builder, TooWide
from compilecheck.worker.simulator.errors import CannotSimulate, KernelFault
from compilecheck.worker.simulator.language import Diverged, Language
from compilecheck.worker.simulator.memory import Memory

_GRID_LIMITS = (2**31 - 1, 65535, 65535)


def launch(
    kernel: Any, grid: Any, values: dict[str, Any], types: dict[str, Any], budget: Allowance, asserts: bool = False
) -> int:
    """Run a `@triton.jit` function. `types` is the signature that it was compiled for, such as {"x": "*fp32"}.

    Gives the number of accesses that were checked. Raises `KernelFault` for what the kernel does wrong, and
    `CannotSimulate` for everything else.
    """
    name = kernel.fn.__name__
    try:
        # The program's own modes must not see the simulator's use of torch.
        with budget.running(), np.errstate(all="ignore"), torch._C.DisableTorchFunction(), _disable_current_modes():
            memory = Memory()
            arguments = {key: _argument(key, value, types[key], memory) for key, value in values.items()}
            sizes = (*map(int, grid), 1, 1)[:3]
            if any(not 0 <= size <= limit for size, limit in zip(sizes, _GRID_LIMITS)):
                raise CannotSimulate(f"no card can launch a grid of {sizes}")
            return _run_grid(kernel, arguments, Builder(sizes, memory, budget, asserts))
    except KernelFault as fault:
        fault.kernel, fault.source = name, _line_in_kernel(fault, kernel)
        raise
    except CannotSimulate:
        raise
    except Exception as error:
        raise CannotSimulate(f"the simulator cannot run the kernel {name} ({type(error).__name__}: {error})") from error


def as_called(kernel: Any, grid: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, Any, bool]:
    """For `kernel[grid](*args, **kwargs)`: its grid, values and types, and whether its assertions are on."""
    bind = kernel.device_caches[0][-1]
    values, kinds, _ = bind(*args, **kwargs)
    types = {name: kind[0] for name, kind in zip(values, kinds)}
    asserts = bool(kwargs.get("debug", kernel.debug))
    return grid(values) if callable(grid) else grid, values, types, asserts


def _argument(name: str, value: Any, kind: Any, memory: Memory) -> Any:
    if isinstance(kind, tuple):
        items = [_argument(f"{name}[{i}]", *pair, memory) for i, pair in enumerate(zip(value, kind))]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if kind == "constexpr":
        return value
    dtype = tl.str_to_ty(kind, None)
    if dtype.is_ptr():
        tensor = value if isinstance(value, torch.Tensor) else value.base  # of triton.reinterpret
        data = np.array([memory.address_of(name, tensor)], numpy_type(dtype))
    else:
        data = stored(np.array([value]), dtype)
    return tl.tensor(TensorHandle(data, dtype), dtype)


def _run_grid(kernel: Any, arguments: dict[str, Any], builder: Builder) -> int:
    """A batch that turns out too wide, or whose programs part ways, is undone and run again in parts.

    The earliest unfinished program is always in the batch, because a program may wait for those before it.
    """
    language, budget = Language(builder), builder.budget
    total, width, begun, accesses = math.prod(builder.grid_dim), LANES, 0, 0
    waiting: list[tuple[int, Array]] = []

    def postpone(programs: Array) -> None:
        if len(programs):
            heapq.heappush(waiting, (int(programs[0]), programs))

    while waiting or begun < total:
        if not waiting:
            postpone(np.arange(begun, begun := min(total, begun + width)))
        _, programs = heapq.heappop(waiting)
        batch = programs[:width]
        postpone(programs[width:])
        builder.programs, builder.used_atomics, builder.accesses, before = batch, False, 0, budget.spent
        builder.memory.checkpoint(needed=len(batch) > 1)
        try:
            language.call(kernel, **arguments)
        except TooWide as limit:
            builder.memory.roll_back()
            width = limit.programs
            postpone(batch)
        except Diverged as split:
            builder.memory.roll_back()
            if builder.used_atomics:  # they may be taking turns at a lock, which would part them one at a time
                width = 1
            for way in np.unique(split.ways):
                postpone(batch[split.ways == way])
        else:
            accesses += builder.accesses
            if batch[0] == 0 and len(batch) == width:
                budget.expect((budget.spent - before) * (total / width - 1))
    return accesses


def _line_in_kernel(fault: KernelFault, kernel: Any) -> tuple[str, int]:
    """The innermost line that is in the kernel's own file, and not in one of Triton's helpers."""
    file = syntax.translated(kernel).__code__.co_filename
    return file, [line for frame, line in traceback.walk_tb(fault.__traceback__) if frame.f_code.co_filename == file][
        -1
    ]
