"""Reads and rewrites the contents of mutable Python objects in place."""

import dataclasses
import functools
import random
import types
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch

_MISSING = object()


@dataclasses.dataclass
class Holder:
    """One mutable object, as a flat list of the values in it."""

    read: Callable[[], list[Any]]
    write: Callable[[list[Any]], None]


def cell_value(cell: types.CellType, _name: str, default: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return default


def of_dict(table: dict[Any, Any]) -> Holder:
    # The base class's methods: a subclass may refuse changes, or mirror them elsewhere.
    base: Any = OrderedDict if isinstance(table, OrderedDict) else dict

    def write(flat: list[Any]) -> None:
        base.clear(table)
        for key, item in zip(flat[::2], flat[1::2]):
            base.__setitem__(table, key, item)

    return Holder(lambda: [part for pair in base.items(table) for part in pair], write)


def of_collection(collection: Any) -> Holder:
    def write(items: list[Any]) -> None:
        collection.clear()
        (collection.update if isinstance(collection, set) else collection.extend)(items)

    return Holder(lambda: list(collection), write)


def of_attribute(owner: Any, names: list[str], get: Callable[[str, Any], Any]) -> Holder:
    put: Any = setattr if isinstance(owner, type) else object.__setattr__

    def write(items: list[Any]) -> None:
        for name, item in zip(names, items):
            if item is not _MISSING and item is not get(name, _MISSING):
                put(owner, name, item)

    return Holder(lambda: [get(name, _MISSING) for name in names], write)


def of_globals(namespace: dict[str, Any], names: list[str]) -> Holder:
    def write(items: list[Any]) -> None:
        for name, item in zip(names, items):
            if item is _MISSING:
                namespace.pop(name, None)
            else:
                namespace[name] = item

    return Holder(lambda: [namespace.get(name, _MISSING) for name in names], write)


def of_partial(call: Any) -> Holder:
    return Holder(
        lambda: [call.args], lambda items: call.__setstate__((call.func, items[0], call.keywords, vars(call)))
    )


def of_generator(source: Any) -> Holder | None:
    # States are wrapped in a closure, so that they are not taken for the program's tensors.
    def holder(get: Callable[[], Any], put: Callable[[Any], Any]) -> Holder:
        return Holder(lambda: [functools.partial(put, get())], lambda items: items[0]())

    if isinstance(source, torch.Generator):
        return holder(source.get_state, source.set_state)
    if type(source) is random.Random:
        return holder(source.getstate, source.setstate)
    if type(source).__module__.startswith("numpy.random"):
        if hasattr(source, "bit_generator"):
            return holder(lambda: source.bit_generator.state, functools.partial(setattr, source.bit_generator, "state"))
        if hasattr(source, "get_state"):
            return holder(source.get_state, source.set_state)
    return None


def of_array(array: Any) -> Holder | None:
    if type(array).__module__ == "numpy" and type(array).__name__ == "ndarray" and array.flags.writeable:
        return Holder(lambda: [array.copy()], lambda items: array.__setitem__(..., items[0]))
    return None
