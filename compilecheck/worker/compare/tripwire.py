"""Stand-ins for what a replay gets no copy of.

Large Python data, such as a dataset, is copied once a call is seen to use it.
An iterator, a file or a queue never can be.
"""

import io
import queue
import socket
import threading
import types
from collections import deque
from collections.abc import Callable
from typing import Any

from compilecheck.worker.compare.surroundings import CannotReplay

_MANY_ITEMS, _MANY_ELEMENTS = 256, 1 << 16
_OPERATORS = ("add", "sub", "mul", "truediv", "matmul", "or", "and")
# Python looks these up on the type, past `__getattribute__`.
_SPECIAL = [
    *("getitem", "setitem", "delitem", "iter", "reversed", "contains", "call", "hash", "repr", "str"),
    *("eq", "ne", "lt", "le", "gt", "ge", "setattr", "next", "enter", "exit"),
    *(side + name for name in _OPERATORS for side in ("", "r", "i")),
]
_WITH_OUTSIDE_STATE = (io.IOBase, socket.socket, queue.Queue, queue.SimpleQueue)
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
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


def is_untouchable(value: Any, is_users: Callable[[str], bool]) -> bool:
    """Whether using it would change it for good. An iterator of the user's own class is restored like any object."""
    kind = type(value.__self__ if type(value) in _METHODS else value)
    if hasattr(kind, "__next__") and not is_users(kind.__module__):
        return True
    return issubclass(kind, _WITH_OUTSIDE_STATE) or kind.__module__.startswith("multiprocessing.")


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


class Untouchable(Tripwire):
    """Ends the replay. Its reason goes into `touched` too, in case the program catches everything."""

    def __init__(self, data: Any, touched: list[str]) -> None:
        object.__setattr__(self, "own", (data, threading.get_ident()))
        object.__setattr__(self, "touched", touched)

    def __bool__(self) -> bool:
        return bool(object.__getattribute__(self, "own")[0])

    def __getattribute__(self, name: str) -> Any:
        data, thread = object.__getattribute__(self, "own")
        if thread != threading.get_ident():
            return getattr(data, name)
        kind = type(data.__self__ if type(data) in _METHODS else data).__name__
        reason = f"they use a {kind}, which running them again would use twice"
        object.__getattribute__(self, "touched").append(reason)
        raise CannotReplay(reason)


def _forward(name: str) -> Any:
    return lambda self, *args: getattr(self, name)(*args)


for _name in _SPECIAL:
    setattr(Tripwire, f"__{_name}__", _forward(f"__{_name}__"))
