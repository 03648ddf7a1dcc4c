"""Keeps large Python data, such as a dataset, out of a call's copy until the call is seen to use it."""

import threading
from collections import deque
from typing import Any

_MANY_ITEMS, _MANY_ELEMENTS = 256, 1 << 16
_OPERATORS = ("add", "sub", "mul", "truediv", "matmul", "or", "and")
# Python looks these up on the type, past `__getattribute__`.
_SPECIAL = [
    *("getitem", "setitem", "delitem", "iter", "reversed", "contains", "call", "hash", "repr", "str"),
    *("eq", "ne", "lt", "le", "gt", "ge", "setattr"),
    *(side + name for name in _OPERATORS for side in ("", "r", "i")),
]
_used: set[int] = set()  # if an id comes back for other data, that is merely copied


class Touched(BaseException):
    """A replay used data that was not copied. It is no Exception, so that the program does not catch it."""


def can_wait(value: Any) -> bool:
    """Whether this is large, and no call has used it yet."""
    if id(value) in _used:
        return False
    if isinstance(value, list | tuple | dict | set | deque):
        return len(value) > _MANY_ITEMS
    return type(value).__name__ == "ndarray" and value.size > _MANY_ELEMENTS


def mark_used(data: Any) -> None:
    _used.add(id(data))


def was_used(data: Any) -> bool:
    return id(data) in _used


class Tripwire:
    """Stands where the data stood, during a replay."""

    def __init__(self, data: Any) -> None:
        object.__setattr__(self, "own", (data, threading.get_ident()))

    def __len__(self) -> int:
        return len(object.__getattribute__(self, "own")[0])

    def __getattribute__(self, name: str) -> Any:
        data, thread = object.__getattribute__(self, "own")
        if thread != threading.get_ident():  # such as a loader's
            return getattr(data, name)
        mark_used(data)
        raise Touched


def _forward(name: str) -> Any:
    return lambda self, *args: getattr(self, name)(*args)


for _name in _SPECIAL:
    setattr(Tripwire, f"__{_name}__", _forward(f"__{_name}__"))
