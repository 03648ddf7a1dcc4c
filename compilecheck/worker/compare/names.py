"""Turns the path of a result into what the user calls it."""

import contextlib
import inspect
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import torch

from compilecheck.frames import Frame
from compilecheck.worker.compare.replay import Call
from compilecheck.worker.compare.results import GRADIENT


def shown(path: str, call: Call) -> str:
    if path.startswith(GRADIENT):
        return GRADIENT + shown(path.removeprefix(GRADIENT), call)
    # From the longest beginning of the path that has a name.
    for end in reversed([found.end() for found in re.finditer(r"\]|\w(?=[.\[]|$)", path)]):
        start, rest = path[:end], path[end:]
        tensor, key = call.snapshot.originals.get(start), call.snapshot.keys.get(start)
        if isinstance(tensor, torch.nn.Parameter) and not start.startswith(("args[", "kwargs[")):
            if name := _name_of(tensor, call):
                return name + rest
        elif key is not None and (name := _name_of(key, call)):
            return f"{shown(start.rpartition('[')[0], call)}[{name}]{rest}"
        elif name := _roots(call).get(start):
            return name + rest
    return re.sub(r"^([^@\[]*)@\d+", r"\1", path)


def _roots(call: Call) -> dict[str, str]:
    called = call.function.__self__ if inspect.ismethod(call.function) else call.function
    names = {f"kwargs[{name!r}]": name for name in call.roots["kwargs"]}
    names["function"] = _name_of(called, call) or "self"
    is_module = isinstance(call.owner, torch.nn.Module)
    with contextlib.suppress(TypeError, ValueError):  # a builtin has no signature
        declared = inspect.signature(call.owner.forward if is_module else call.function).parameters.values()
        positional = [each.name for each in declared if each.kind <= each.POSITIONAL_OR_KEYWORD]
        takes_self = is_module and called is not call.owner
        names |= {f"args[{n}]": name for n, name in enumerate(["self"] * takes_self + positional)}
    return names


def _name_of(wanted: Any, call: Call) -> str | None:
    """A variable of the user's, or a parameter of a module that one holds."""
    variables = [(name, _uncompiled(value)) for name, value in _variables()]
    modules = [each for each in [*variables, ("self", call.owner)] if issubclass(type(each[1]), torch.nn.Module)]
    # The largest module first: it is the model, and the others are parts that a loop left behind.
    for name, module in sorted(modules, key=lambda each: -len(list(each[1].modules()))):
        for part, value in (("", module), *module.named_modules(), *module.named_parameters()):
            if value is wanted:
                return ".".join(filter(None, [name, part])).replace("._orig_mod", "")
    return next((name for name, value in variables if value is wanted), None)


def _uncompiled(value: Any) -> Any:
    return value._orig_mod if type(value).__name__ == "OptimizedModule" else value


def _variables() -> Iterator[tuple[str, Any]]:
    """Those of the running code, the outermost first."""
    for frame, line in reversed(list(traceback.walk_stack(sys._getframe()))):
        if Frame(frame.f_code.co_filename, line, "").is_users:
            yield from list(frame.f_locals.items())
            yield from list(frame.f_globals.items())
