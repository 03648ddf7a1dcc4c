"""Finds the state that a call can reach.

That is containers, attributes, closures, and the globals that the user's functions name. The path of a closure's
variable or a global holds an `@` and a number, because two of them can have one name.
"""

import dataclasses
import enum
import functools
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.autograd import forward_ad

from compilecheck.frames import is_library
from compilecheck.worker.compare import mutable_objects
from compilecheck.worker.compare.mutable_objects import Holder
from compilecheck.worker.compare.tripwire import Tripwire, is_untouchable

GRAD, TANGENT = ".grad", ".tangent"
# What Python code sees at a path: a float, the words for another value, or a type's name and the names in it.
Fact = float | str | tuple[str, tuple[str, ...]]
_OPAQUE = ("torch._", "torch.fx", "torch.library", "torch.distributed", "triton", "sympy", "compilecheck")
_PLAIN_RECORDS = ("SimpleNamespace", "Namespace", "OptimizedModule", "UserDict", "UserList")
_SIMPLE = (bool, int, float, complex, str, bytes, type(None), enum.Enum, torch.dtype, torch.device)
_COLLECTIONS = (list, deque, set, tuple)
_TABLES = (dict, OrderedDict, set)


class _Sight(enum.IntEnum):
    PRIVATE = 0  # a library's own bookkeeping
    VISIBLE = 1
    PLAIN = 2  # reached through containers and dataclasses only


class Walk:
    """The tensors, numbers and mutable objects under some named roots, by their paths."""

    def __init__(self, roots: dict[str, Any], leave: Callable[[Any], bool], restorable: bool = False) -> None:
        """Only if it is `restorable` are the `holders` complete."""
        self.tensors: dict[str, torch.Tensor] = {}
        self.plain: set[str] = set()  # the tensors that only containers and dataclasses hold
        self.numbers: dict[str, bool | int | float | None] = {}
        self.arrays: dict[str, Any] = {}  # numpy's, and its scalars
        self.facts: dict[str, Fact] = {}
        self.keys: dict[str, Any] = {}  # the key of each item whose path can give only its position
        self.left: dict[int, Any] = {}  # what `leave` kept closed
        self.untouchable: dict[int, Any] = {}  # iterators, files and the like
        self.private: set[str] = set()  # the tensors that a library keeps for itself
        self.holders: list[Holder] = []
        self._leave, self._restorable = leave, restorable
        self._seen: dict[Any, Any] = {}
        self._queue = deque((name, value, _Sight.PLAIN) for name, value in roots.items())
        private: deque[tuple[str, Any, _Sight]] = deque()  # last, so that what can be seen by any path is seen
        while self._queue or private:  # breadth first, so that a path is the shortest one
            if not self._queue:
                self._visit(*private.popleft())
            elif (step := self._queue.popleft())[2]:
                self._visit(*step)
            else:
                private.append(step)

    def _visit(self, path: str, value: Any, sight: _Sight) -> None:
        if issubclass(type(value), Tripwire):
            return
        if isinstance(value, torch.Tensor):
            self._visit_tensor(path, value, sight)
        elif isinstance(value, _SIMPLE):
            self._note(path, value if type(value) is float and value == value else _words(value), sight)
            if sight is _Sight.PLAIN and isinstance(value, bool | int | float | None):
                self.numbers[path] = value
        elif type(value) not in _TABLES and is_untouchable(value, _is_users):
            self.untouchable[id(value)] = value
        elif id(value) not in self._seen and self._leave(value):
            self.left[id(value)] = value
        elif isinstance(value, tuple) or self._first_visit(id(value), value):
            self._open(path, value, sight)

    def _visit_tensor(self, path: str, tensor: torch.Tensor, sight: _Sight) -> None:
        self.tensors[path] = tensor
        if sight is _Sight.PLAIN:
            self.plain.add(path)
        elif sight is _Sight.PRIVATE:
            self.private |= {path, path + GRAD}
        own_kind = not isinstance(tensor, torch.nn.Parameter) and _is_users(type(tensor).__module__)
        self._note(path, f"a {type(tensor).__name__}" if own_kind else "a tensor", sight)
        if tensor.is_leaf and tensor.grad is not None:
            self.tensors[path + GRAD] = tensor.grad
        if forward_ad._current_level >= 0 and (tangent := forward_ad.unpack_dual(tensor).tangent) is not None:
            self.tensors[path + TANGENT] = tangent

    def _note(self, path: str, fact: Fact, sight: _Sight) -> None:
        if sight:
            self.facts.setdefault(path, fact)

    def _first_visit(self, key: Any, value: Any) -> bool:
        fresh = key not in self._seen
        self._seen[key] = value  # kept alive, so that its id is not reused
        return fresh

    def _follow(self, children: Iterable[tuple[str, Any]], sight: _Sight = _Sight.VISIBLE) -> None:
        self._queue.extend((path, child, sight) for path, child in children)

    def _open(self, path: str, value: Any, sight: _Sight) -> None:
        inner = min(sight, _Sight.VISIBLE)
        if isinstance(value, dict):
            self._open_dict(path, value, sight)
        elif isinstance(value, _COLLECTIONS):
            self._open_collection(path, value, sight)
        elif isinstance(value, types.FunctionType):
            self._open_function(path, value)
            return
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            # No stand-in can take the place of a method's own object, so that is never left closed.
            self.left.pop(id(owner := value.__self__), None)
            if isinstance(owner, (dict, *_COLLECTIONS)) and self._first_visit(id(owner), owner):
                self._open(path, owner, inner)
            if isinstance(value, types.MethodType):
                self._follow([(path, owner), (path, value.__func__)], inner)
            return
        elif isinstance(value, functools.partial):
            self.holders.append(mutable_objects.of_partial(value))
            parts = [(path, value.func), (f"{path}.args", value.args), (f"{path}.keywords", value.keywords)]
            self._follow(parts, inner)
        elif type(value).__module__ == "numpy" and getattr(getattr(value, "dtype", None), "kind", "?") in "biufc":
            self.arrays[path] = value
            self.holders += filter(None, [mutable_objects.of_array(value)])
        elif holder := mutable_objects.of_generator(value):
            self.holders.append(holder)
        elif isinstance(value, staticmethod | classmethod):
            self._follow([(path, value.__func__)])
        elif isinstance(value, type):
            self._open_class(value)
            return
        if not isinstance(value, types.ModuleType) and not _is_opaque(
            str(type(value).__module__), type(value).__name__
        ):
            self._open_instance(path, value, sight if dataclasses.is_dataclass(value) else inner)

    def _open_dict(self, path: str, table: dict[Any, Any], sight: _Sight) -> None:
        self.holders.append(holder := mutable_objects.of_dict(table))
        flat, labels = holder.read(), []
        for n, (key, item) in enumerate(zip(flat[::2], flat[1::2])):
            labels.append(_words(key) if _is_literal(key) else f"#{n}")
            if labels[-1].startswith("#"):
                self.keys[f"{path}[#{n}]"] = key
            # Dynamo turns this setting of an optimiser on, by design.
            self._queue.append(
                (f"{path}[{labels[-1]}]", item, _Sight.PRIVATE if "'capturable'" in labels[-1:] else sight)
            )
        self._note(path, (f"{type(table).__name__} with the keys", tuple(labels)), sight)

    def _open_collection(self, path: str, items: Any, sight: _Sight) -> None:
        if not isinstance(items, tuple):
            self.holders.append(mutable_objects.of_collection(items))
        if isinstance(items, set):
            members = sorted(_words(item) if _is_literal(item) else "..." for item in items)
            self._note(path, ("set of", tuple(members)), sight)
        else:
            self._note(path, f"a {type(items).__name__} of {len(items)} item{'s' * (len(items) != 1)}", sight)
            self._follow(((f"{path}[{n}]", item) for n, item in enumerate(items)), sight)

    def _open_class(self, kind: type) -> None:
        if _is_users(kind.__module__):
            names = [name for name in vars(kind) if name in ("__call__", "__init__") or name[:2] != "__"]
            self.holders.append(mutable_objects.of_attribute(kind, names, vars(kind).get))
            self._follow((f"{kind.__name__}@{id(kind)}.{name}", vars(kind)[name]) for name in names)
            self._follow(("", base) for base in kind.__bases__)

    def _open_instance(self, path: str, value: Any, sight: _Sight) -> None:
        attributes = dict(getattr(value, "__dict__", {}))
        if isinstance(getattr(value, "__dict__", None), dict):
            self.holders.append(mutable_objects.of_dict(vars(value)))
        if slots := _slots(type(value)):
            self.holders.append(mutable_objects.of_attribute(value, slots, functools.partial(getattr, value)))
            attributes |= {name: getattr(value, name, None) for name in slots}
        if isinstance(value, torch.nn.Module):  # name things as state_dict does
            for table in ("_parameters", "_buffers", "_modules"):
                if isinstance(attributes.get(table), dict):
                    self.holders.append(mutable_objects.of_dict(attributes[table]))
                attributes |= dict(attributes.pop(table, {}).items())
        users = _is_users(type(value).__module__)
        if isinstance(value, torch.nn.Module):  # the model is the user's, whoever holds it
            sight = sight or _Sight.VISIBLE
        elif hasattr(type(value), "__enter__") and not users:  # compiled code need not enter a context at all
            sight = _Sight.PRIVATE
        private = {name for name in attributes if _is_bookkeeping(str(name), users)}
        visible = sorted(map(str, attributes.keys() - private))
        self._note(path, (f"{type(value).__name__} with the attributes", tuple(visible)), sight)
        for name, item in attributes.items():
            # Most of a model's objects are empty tables of hooks, in which there is nothing to compare.
            if name in private and not self._restorable and type(item) in _TABLES and not item:
                continue
            hidden = name in private and not isinstance(item, torch.nn.Module | torch.nn.Parameter)
            self._queue.append((f"{path}.{name}", item, _Sight.PRIVATE if hidden else sight or _Sight(users)))
        self._follow([(path, type(value))])

    def _open_function(self, path: str, function: types.FunctionType) -> None:
        if (function.__module__ or "").startswith("torch._dynamo") or hasattr(function, "_compilecheck_observed"):
            if wrapped := getattr(function, "__wrapped__", None):
                self._follow([(path, wrapped)])
            return
        library = is_library(function.__code__.co_filename)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if self._first_visit(id(cell), cell):
                read = functools.partial(mutable_objects.cell_value, cell)
                self.holders.append(mutable_objects.of_attribute(cell, ["cell_contents"], read))
                self._follow([(f"{name}@{id(cell)}", read("", None))], _Sight(not library))
        if library:
            return
        self.holders.append(
            mutable_objects.of_attribute(function, ["__defaults__"], functools.partial(getattr, function))
        )
        self.holders.append(mutable_objects.of_dict(vars(function)))
        own = {name: item for name, item in vars(function).items() if not _is_bookkeeping(name, users=True)}
        named = f"{function.__name__}@{id(function)}"
        self._follow((f"{named}.{name}", item) for name, item in {"defaults": function.__defaults__, **own}.items())
        self._open_globals(function.__globals__, _names_in(function.__code__), "")

    def _open_globals(self, namespace: dict[str, Any], names: list[str], prefix: str) -> None:
        new = [name for name in names if self._first_visit((id(namespace), name), namespace)]
        self.holders.append(mutable_objects.of_globals(namespace, new))
        for name in new:
            value = namespace.get(name)
            if isinstance(value, types.ModuleType) and _is_users(value.__name__):
                self._open_globals(vars(value), names, f"{name}.")
            self._follow([(f"{prefix}{name}@{id(namespace)}", value)])


def _words(value: Any) -> str:
    return hex(value) if isinstance(value, int) and value.bit_length() > 4096 else repr(value)


def _is_literal(value: Any) -> bool:
    return all(map(_is_literal, value)) if isinstance(value, tuple) else isinstance(value, _SIMPLE)


@functools.lru_cache(4096)
def _is_bookkeeping(attribute: str, users: bool) -> bool:
    """Whether torch or another library keeps this attribute for itself."""
    if "dynamo" in attribute or attribute.startswith("__"):
        return True
    return attribute.startswith("_") and (not users or attribute in _module_attributes())


@functools.cache
def _module_attributes() -> set[str]:
    return {*vars(torch.nn.Module()), *vars(torch.nn.Module)}


def _slots(kind: type) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]


def _names_in(code: types.CodeType) -> list[str]:
    inner = (name for const in code.co_consts if isinstance(const, types.CodeType) for name in _names_in(const))
    return [*code.co_names, *inner]


def _is_users(module_name: str) -> bool:
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return not is_library(file) if isinstance(file, str) else module_name == "__main__"


@functools.lru_cache(4096)
def _is_opaque(module: str, kind: str) -> bool:
    machinery = module.partition(".")[0] in sys.stdlib_module_names or module.startswith(_OPAQUE)
    return machinery and kind not in _PLAIN_RECORDS
