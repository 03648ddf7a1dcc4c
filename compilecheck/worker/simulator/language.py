"""What each construct in a kernel means to Triton's compiler, for a batch of programs."""

import builtins
import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice as portable_libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime.jit import JITFunction

from compilecheck.worker.simulator import syntax
from compilecheck.worker.simulator.blocks import Array
from compilecheck.worker.simulator.builder import Builder
from compilecheck.worker.simulator.errors import CannotSimulate
from compilecheck.worker.simulator.semantic import Semantic

_BINARY = {"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv", "Mod": "mod"}
_BINARY |= {"Pow": "pow", "LShift": "lshift", "RShift": "rshift", "BitAnd": "and", "BitOr": "or", "BitXor": "xor"}
_BINARY |= {"Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge"}
_ONLY_PYTHON = {"Is": operator.is_, "IsNot": operator.is_not, "In": lambda a, b: a in b}
_UNARY = {"USub": "__neg__", "UAdd": "__pos__", "Not": "__not__", "Invert": "__invert__"}
# These tell the compiler or the user something, and change no value.
_HINTS = {tl.multiple_of, tl.max_contiguous, tl.max_constancy, tl.assume, tl.static_assert, tl.static_print}
_HINTS |= {tl.device_print, builtins.print}


class Diverged(Exception):
    """The batch's programs go different ways. `ways` has one entry for each."""

    def __init__(self, ways: Array) -> None:
        self.ways = ways


def _plain(value: Any) -> Any:
    """Values known at compile time are kept as Python's own, without Triton's wrappers."""
    if isinstance(value, tl.constexpr):
        return _plain(value.value)
    if type(value) in (tuple, list) or (isinstance(value, tl.tuple) and not value.type.fields):
        return tuple(map(_plain, value))
    return value


def _agreed(values: Array) -> Any:
    if values.size != len(values):
        raise CannotSimulate("a kernel branches on a whole block of values")
    values = values.reshape(-1)
    if (values != values[0]).any():
        raise Diverged(values)
    return values[0].item()


@functools.cache
def _wants(builtin: Any) -> tuple[str, ...]:
    return tuple(name for name in ("_semantic", "_generator") if name in inspect.signature(builtin).parameters)


class Language:
    slice = builtins.slice
    constant = staticmethod(_plain)

    def __init__(self, builder: Builder) -> None:
        self.builder, self.semantic = builder, Semantic(builder, self.call)
        self._context = {"_semantic": self.semantic, "_generator": self}

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        function, args = _plain(function), tuple(map(_plain, args))
        kwargs = {name: _plain(value) for name, value in kwargs.items()}
        if isinstance(function, JITFunction):
            return _plain(syntax.translated(function)(self, *args, **kwargs))
        if getattr(function, "__module__", None) == portable_libdevice.__name__:  # only declarations
            function = getattr(cuda_libdevice, function.__name__)
        unbound = getattr(function, "__func__", function)
        if inspect.isroutine(unbound) and unbound in _HINTS:
            return args[0] if args else None
        if function in (min, max) and any(isinstance(each, tl.tensor) for each in args):
            return functools.reduce(functools.partial(self.call, tl.minimum if function is min else tl.maximum), args)
        if function is isinstance and args[1] is tl.constexpr:
            return not isinstance(args[0], tl.tensor)
        if tl.core.is_builtin(function):
            kwargs |= {name: self._context[name] for name in _wants(unbound)}
        return _plain(function(*args, **kwargs))

    def call_JitFunction(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """How Triton's builtins call back into the compiler."""
        return self.call(function, *args, **kwargs)

    def attribute(self, owner: Any, name: str) -> Any:
        owner = _plain(owner)
        if name == "value" and not hasattr(owner, name):  # of a constexpr
            return owner
        if not isinstance(owner, tl.core.base_value):
            return _plain(getattr(owner, name))
        if name == "T" and isinstance(owner, tl.tensor):
            return self.semantic.permute(owner, (1, 0))
        found = getattr(owner, name)
        return functools.partial(self.call, found, owner) if isinstance(found, JITFunction) else _plain(found)

    def item(self, owner: Any, index: Any) -> Any:
        return self.call(_plain(owner).__getitem__, index)

    def variable(self, value: Any) -> Any:
        """A number that is assigned to a plain name becomes a value on the device, with a fixed type."""
        value = _plain(value)
        if isinstance(value, tuple):
            return tuple(map(self.variable, value))
        return self.semantic.to_tensor(value) if isinstance(value, int | float) else value

    def binary(self, op: str, left: Any, right: Any) -> Any:
        left, right = _plain(left), _plain(right)
        if op in _ONLY_PYTHON:
            return _ONLY_PYTHON[op](left, right)
        if isinstance(left, tl.tensor):
            return getattr(left, f"__{_BINARY[op]}__")(right, _semantic=self.semantic)
        if isinstance(right, tl.tensor):
            return getattr(right, f"__r{_BINARY[op]}__")(left, _semantic=self.semantic)
        return getattr(operator, f"__{_BINARY[op]}__")(left, right)

    def unary(self, op: str, value: Any) -> Any:
        value = _plain(value)
        if isinstance(value, tl.tensor):
            return getattr(value, _UNARY[op])(_semantic=self.semantic)
        return getattr(operator, _UNARY[op])(value)

    def logical(self, is_and: bool, *operands: Callable[[], Any]) -> Any:
        """Constants cut the evaluation short. Tensors do not, and are combined lane by lane."""
        tensors = []
        for operand in operands:
            value = _plain(operand())
            if isinstance(value, tl.tensor):
                tensors.append(value)
            elif bool(value) != is_and:
                return value
        join = self.semantic.logical_and if is_and else self.semantic.logical_or
        return functools.reduce(join, tensors) if tensors else value

    def truth(self, value: Any) -> bool:
        value = _plain(getattr(value, "condition", value))  # tl.condition only adds a hint
        if not isinstance(value, tl.tensor):
            return bool(value)
        return _agreed(self.semantic.cast(value, tl.int1).handle.data)

    def check(self, condition: Any, message: str) -> None:
        self.call(tl.device_assert, condition, message)

    def loop(self, kind: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        """Programs stay in step as long as they go round equally often, wherever each one starts."""
        if kind not in (range, tl.range, tl.static_range):
            raise CannotSimulate("a kernel loops over something that is no range")
        start, stop, step = _bounds(*args, **kwargs)
        if kind is tl.static_range:
            yield from range(start, stop, step)
            return
        tensors = [self.semantic.to_tensor(each) for each in (start, stop, step)]
        dtype = functools.reduce(self.semantic.integer_promote_impl, (each.dtype for each in tensors))
        first, last, stride = (each.handle.data.astype(np.int64) for each in tensors)
        if isinstance(step, tl.tensor) and (stride <= 0).any():
            raise CannotSimulate("a kernel's loop has a step that is computed and not positive")
        index = self.semantic.cast(tensors[0], dtype)
        for _ in range(_agreed(np.maximum(0, -((first - last) // stride)))):
            yield index
            index = self.semantic.add(index, self.semantic.cast(tensors[2], dtype), False)


def _bounds(arg1: Any, arg2: Any = None, step: Any = None, *hints: Any, **more: Any) -> tuple[Any, ...]:
    start, stop, step = _plain((arg1, arg2, step))
    return (*((0, start) if stop is None else (start, stop)), 1 if step is None else step)
