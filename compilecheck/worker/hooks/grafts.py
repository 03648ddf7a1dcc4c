"""Puts another build's definitions into modules that are imported already, which spares a trial the imports.

A function gets the other's code, so every table and wrapper that holds it follows. Whatever has its effect at import
time is no case for this: the controller starts a new interpreter for that, and for the check of every answer.
"""

import __future__

import ast
import dataclasses
import gc
import io
import linecache
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch._inductor import config as inductor_config

from compilecheck.protocol.transplants import Graft, NotGrafted, Transplant
from compilecheck.worker import channel, overlay
from compilecheck.worker.hooks import shared_toolchain
from compilecheck.worker.patches import Patches

_ROOT = Path(torch.__file__).parent
_REOPEN = "_compilecheck_reopen"


def install(patches: Patches, transplant: Transplant) -> None:
    imported = {position: graft for position, graft in enumerate(transplant.grafts) if _module_of(graft)}
    overlay.install(transplant.overlay)
    shared_toolchain.only_read(patches)
    # Inductor's own worker processes would import the installed files.
    patches.set(inductor_config._config["compile_threads"], "default", 1)
    _prefer_headers(patches, Path(transplant.overlay, "torch", "include"))
    _apply_all(imported)


def _prefer_headers(patches: Patches, headers: Path) -> None:
    if not headers.is_dir():
        return
    from torch.utils import cpp_extension

    installed = cpp_extension.include_paths
    patches.set(cpp_extension, "include_paths", lambda *args, **kwargs: [str(headers), *installed(*args, **kwargs)])


def _module_of(graft: Graft) -> ModuleType | None:
    name = graft.file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    return sys.modules.get("torch" if name == "__init__" else f"torch.{name}")


def _apply_all(waiting: dict[int, Graft]) -> None:
    """A definition may need one that comes later, so those that fail are tried again while any succeeds."""
    functions = _functions_in({str(_ROOT / graft.file) for graft in waiting.values() if graft.replaces})
    while waiting:
        errors = {}
        for position, graft in waiting.items():
            try:
                _apply(graft, functions[str(_ROOT / graft.file)])
            except Exception as error:
                errors[position] = error
        if len(errors) == len(waiting):
            for position in errors:
                channel.send(NotGrafted(position))
            raise next(iter(errors.values()))
        waiting = {position: waiting[position] for position in errors}


def _functions_in(paths: set[str]) -> dict[str, list[FunctionType]]:
    found = defaultdict(list)
    if paths:
        gc.unfreeze()  # or what the parent made is not listed
        for each in gc.get_objects():
            if type(each) is FunctionType and each.__code__.co_filename in paths:
                found[each.__code__.co_filename].append(each)
        gc.freeze()
    return found


def _apply(graft: Graft, functions: Sequence[FunctionType]) -> None:
    owner: Any = _module_of(graft)
    for name in graft.owners:
        owner = getattr(owner, name)
    if not graft.text:
        delattr(owner, graft.name)
    elif graft.replaces:
        first, last = graft.replaces
        _replace(graft, owner, [each for each in functions if first <= each.__code__.co_firstlineno <= last])
    else:
        _add(graft, owner)


def _add(graft: Graft, owner: Any) -> None:
    for name, value in _evaluate(graft, owner, decorated=True).items():
        if isinstance(owner, type):
            setattr(owner, name, value)
        elif graft.file.endswith("config.py"):  # such a module takes no new setting, but is asked for one last
            vars(owner)[name] = getattr(value, "default", value)
        else:
            vars(owner)[name] = value


def _replace(graft: Graft, owner: Any, functions: Sequence[FunctionType]) -> None:
    (new,) = _evaluate(graft, owner, decorated=False).values()
    outer = [each for each in functions if each.__code__.co_name == graft.name]
    if not outer:
        raise LookupError(f"{graft.name} is not among the functions that exist")
    for function in outer:
        if function.__code__.co_freevars != new.__code__.co_freevars:  # only one of the two calls super()
            _add(graft, owner)
            continue
        function.__code__ = new.__code__
        function.__defaults__, function.__kwdefaults__ = new.__defaults__, new.__kwdefaults__
    _replace_closures(new.__code__, [each for each in functions if each not in outer])
    if clear := getattr(vars(owner).get(graft.name), "cache_clear", None):
        clear()


def _replace_closures(outer: CodeType, closures: Sequence[FunctionType]) -> None:
    """Those that the old function has made already, as far as their names tell them apart."""
    inner = list(_nested(outer))
    counts = Counter(code.co_name for code in inner)
    by_name = {code.co_name: code for code in inner if counts[code.co_name] == 1 and code.co_name != "<lambda>"}
    for closure in closures:
        code = by_name.get(closure.__code__.co_name)
        if code and code.co_freevars == closure.__code__.co_freevars:
            closure.__code__ = code


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


class _Reopened:
    """As a metaclass, it runs a class body for a class that exists, so that `super()` and private names work."""

    def __init__(self, owner: type) -> None:
        self._owner = owner
        self.defined: dict[str, Any] = {}

    def __prepare__(self, name: str, bases: tuple[type, ...]) -> dict[str, Any]:
        return {**vars(self._owner), "__annotations__": {}}

    def __call__(self, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> type:
        if cell := body.get("__classcell__"):
            cell.cell_contents = self._owner
        self.defined = body
        return self._owner


def _evaluate(graft: Graft, owner: Any, decorated: bool) -> dict[str, Any]:
    """What the definition binds. Its lines count on from the end of the file, so that tracebacks show them."""
    module, path = _module_of(graft), str(_ROOT / graft.file)
    if isinstance(owner, type):
        opening = f"class {owner.__name__}(metaclass={_REOPEN}):\n"
    else:
        opening = "if True:\n" if graft.text[0].isspace() else "\n"
    before = linecache.getlines(path)
    overlay.show_as(path, [*before, opening, *io.StringIO(graft.text)])
    tree = ast.increment_lineno(ast.parse(opening + graft.text), len(before))
    if not decorated:
        next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)).decorator_list = []
    is_lazy = vars(module).get("annotations") is __future__.annotations
    code = compile(tree, path, "exec", __future__.annotations.compiler_flag if is_lazy else 0, dont_inherit=True)
    scope: dict[str, Any] = {}
    if not isinstance(owner, type):
        exec(code, vars(module), scope)
        return {name: value for name, value in scope.items() if name != "__annotations__"}
    reopened, is_field = _Reopened(owner), re.match(r"\s*\w+:", graft.text)
    exec(code, vars(module), {_REOPEN: reopened})
    if is_field and (dataclasses.is_dataclass(owner) or tuple in owner.__mro__):
        raise TypeError(f"{owner.__name__} made its methods from the fields that it had")
    return {name: value for name, value in reopened.defined.items() if name == graft.name}
