"""Finds the state that a call can reach.

That is containers, attributes, closures, and the globals that the user's functions name.
"""

import dataclasses
import functools
import sys
import types
from collections import deque
from collections.abc import Iterable
from typing import Any

import torch

from compilecheck.frames import is_library
from compilecheck.worker.compare import mutable_objects
from compilecheck.worker.compare.mutable_objects import Holder

_OPAQUE = ("torch._", "torch.fx", "torch.library", "torch.distributed", "triton", "sympy", "compilecheck")
_PLAIN_RECORDS = ("SimpleNamespace", "Namespace", "OptimizedModule", "UserDict", "UserList")


class Walk:
    """The tensors, numbers and mutable objects under some named roots, each tensor by its path."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.numbers: dict[str, bool | int | float | None] = {}
        self.arrays: dict[str, Any] = {}  # numpy's, and its scalars
        self.holders: list[Holder] = []
        self._seen: dict[Any, Any] = {}
        self._queue: deque[tuple[str, Any, bool]] = deque((name, value, True) for name, value in roots.items())
        while self._queue:  # breadth first, so that a path is the shortest one
            self._visit(*self._queue.popleft())

    def _visit(self, path: str, value: Any, plain: bool) -> None:
        if isinstance(value, torch.Tensor):
            self.tensors[path] = value
            if value.is_leaf and value.grad is not None:
                self.tensors[f"{path}.grad"] = value.grad
        elif isinstance(value, bool | int | float | None):
            if plain:
                self.numbers[path] = value
        elif not isinstance(value, str | bytes) and (isinstance(value, tuple) or self._first_visit(id(value), value)):
            self._open(path, value, plain)

    def _first_visit(self, key: Any, value: Any) -> bool:
        fresh = key not in self._seen
        self._seen[key] = value  # kept alive, so that its id is not reused
        return fresh

    def _follow(self, children: Iterable[tuple[str, Any]], plain: bool = False) -> None:
        self._queue.extend((path, child, plain) for path, child in children)

    def _open(self, path: str, value: Any, plain: bool) -> None:
        if isinstance(value, dict):
            self.holders.append(mutable_objects.of_dict(value))
            labels = (repr(key) if isinstance(key, str | int) else f"#{n}" for n, key in enumerate(value))
            self._follow(((f"{path}[{label}]", item) for label, item in zip(labels, dict.values(value))), plain)
        elif isinstance(value, list | deque | set | tuple):
            if not isinstance(value, tuple):
                self.holders.append(mutable_objects.of_collection(value))
            if not isinstance(value, set):
                self._follow(((f"{path}[{n}]", item) for n, item in enumerate(value)), plain)
        elif isinstance(value, types.FunctionType):
            self._open_function(value)
            return
        elif isinstance(value, types.MethodType):
            self._follow([(path, value.__self__), (path, value.__func__)])
            return
        elif isinstance(value, functools.partial):
            self.holders.append(mutable_objects.of_partial(value))
            self._follow([(path, value.func), (f"{path}.args", value.args), (f"{path}.keywords", value.keywords)])
        elif type(value).__module__ == "numpy" and getattr(getattr(value, "dtype", None), "kind", "?") in "biufc":
            self.arrays[path] = value
            self.holders += filter(None, [mutable_objects.of_array(value)])
        elif holder := mutable_objects.of_generator(value):
            self.holders.append(holder)
        elif isinstance(value, staticmethod | classmethod):
            self._follow([(path, value.__func__)])
        elif isinstance(value, type):
            if _is_users(value.__module__):
                names = [name for name in vars(value) if name in ("__call__", "__init__") or name[:2] != "__"]
                self.holders.append(mutable_objects.of_attribute(value, names, vars(value).get))
                self._follow((f"{value.__name__}.{name}", vars(value)[name]) for name in names)
                self._follow((path, base) for base in value.__bases__)
            return
        if not isinstance(value, types.ModuleType) and not _is_opaque(type(value)):
            self._open_instance(path, value, plain and dataclasses.is_dataclass(value))

    def _open_instance(self, path: str, value: Any, plain: bool) -> None:
        attributes = dict(getattr(value, "__dict__", {}))
        if isinstance(getattr(value, "__dict__", None), dict):
            self.holders.append(mutable_objects.of_dict(vars(value)))
        slots = [
            name
            for kind in type(value).__mro__
            for name, member in vars(kind).items()
            if isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(kind)
        ]
        if slots:
            self.holders.append(mutable_objects.of_attribute(value, slots, functools.partial(getattr, value)))
            attributes |= {name: getattr(value, name, None) for name in slots}
        if isinstance(value, torch.nn.Module):  # name things as state_dict does
            for table in ("_parameters", "_buffers", "_modules"):
                if isinstance(attributes.get(table), dict):
                    self.holders.append(mutable_objects.of_dict(attributes[table]))
                attributes |= dict(attributes.pop(table, {}).items())
        self._follow(((f"{path}.{name}", item) for name, item in attributes.items()), plain)
        self._follow([(path, type(value))])

    def _open_function(self, function: types.FunctionType) -> None:
        if (function.__module__ or "").startswith("torch._dynamo") or hasattr(function, "_compilecheck_observed"):
            self._follow([("", getattr(function, "__wrapped__", None))])
            return
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if self._first_visit(id(cell), cell):
                self.holders.append(
                    mutable_objects.of_attribute(
                        cell, ["cell_contents"], functools.partial(mutable_objects.cell_value, cell)
                    )
                )
                self._follow([(name, mutable_objects.cell_value(cell, "", None))])
        if is_library(function.__code__.co_filename):
            return
        self.holders.append(
            mutable_objects.of_attribute(function, ["__defaults__"], functools.partial(getattr, function))
        )
        self._follow([(f"{function.__name__}.defaults", function.__defaults__)])
        self._open_globals(function.__globals__, _names_in(function.__code__), "")

    def _open_globals(self, namespace: dict[str, Any], names: list[str], prefix: str) -> None:
        new = [name for name in names if self._first_visit((id(namespace), name), namespace)]
        self.holders.append(mutable_objects.of_globals(namespace, new))
        for name in new:
            value = namespace.get(name)
            if isinstance(value, types.ModuleType) and _is_users(value.__name__):
                self._open_globals(vars(value), names, f"{name}.")
            self._follow([(prefix + name, value)])


def _names_in(code: types.CodeType) -> list[str]:
    inner = (name for const in code.co_consts if isinstance(const, types.CodeType) for name in _names_in(const))
    return [*code.co_names, *inner]


def _is_users(module_name: str) -> bool:
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return isinstance(file, str) and not is_library(file)


def _is_opaque(kind: type) -> bool:
    module = kind.__module__ or ""
    machinery = module.partition(".")[0] in sys.stdlib_module_names or module.startswith(_OPAQUE)
    return machinery and kind.__name__ not in _PLAIN_RECORDS
