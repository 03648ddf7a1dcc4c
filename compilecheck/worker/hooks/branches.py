"""Records which way the compiler's `if` statements go, and can force one of them the other way."""

import ast
import builtins
import contextlib
import functools
import gc
import hashlib
import importlib
import json
import os
import pkgutil
import sys
import types
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.utils._config_module import ConfigModule

from compilecheck.worker import channel

_ROOT = os.path.dirname(os.path.dirname(torch.__file__)) + os.sep
_WATCHED = (f"{_ROOT}torch/_inductor/", f"{_ROOT}torch/_decomp/")
# Hot plumbing and symbolic arithmetic, which make no decision about the program.
_IGNORED = ("pattern_matcher", "virtualized", "codecache", "cpp_builder", "serialized_patterns", "sizevars")
# Only these are traced: Dynamo and the rest of AOTAutograd would just be slowed down.
_ENTRIES = {
    "lowering": ["torch._inductor.graph.GraphLowering.run"],
    "all": [
        "torch.fx.experimental.proxy_tensor.maybe_handle_decomp",
        "torch._inductor.compile_fx._recursive_joint_graph_passes",
        "torch._inductor.compile_fx.fx_codegen_and_compile",
    ],
}
_MOST_PER_SITE = 400
Site = tuple[int, int, int, str, list[str]]  # last line of the test, first and last of the body, the test, its names


def _is_lookup(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript):
        return _is_lookup(node.value) and (_is_lookup(node.slice) or isinstance(node.slice, ast.Constant))
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_lookup(node.value))


def _names(node: ast.AST) -> list[str]:
    """The variables, attributes and items that a test reads, as source text."""
    if _is_lookup(node):
        return [ast.unparse(node)]
    parts = [part for part in ast.iter_child_nodes(node) if part is not getattr(node, "func", None)]
    return list(dict.fromkeys(name for part in parts for name in _names(part)))


@functools.cache
def _parsed(name: str) -> ast.expr:
    return ast.parse(name, mode="eval").body


def _look_up(node: ast.AST, variables: tuple[Mapping[str, Any], Mapping[str, Any]]) -> Any:
    """Reads only dictionaries, lists and settings, so that watching a compile computes nothing."""
    if isinstance(node, ast.Name):
        local, shared = variables
        return local[node.id] if node.id in local else shared.get(node.id)
    if isinstance(node, ast.Attribute):
        owner = _look_up(node.value, variables)
        if isinstance(owner, ConfigModule):  # the limit is often a setting
            return getattr(owner, node.attr, None)
        return getattr(owner, "__dict__", {}).get(node.attr)
    if isinstance(node, ast.Subscript):
        items, index = _look_up(node.value, variables), _look_up(node.slice, variables)
        if type(items) is dict and type(index) in (str, int):
            return items.get(index)
        return items[index] if type(items) in (list, tuple) and type(index) is int and 0 <= index < len(items) else None
    return getattr(node, "value", None)


def _values(names: list[str], frame: types.FrameType) -> dict[str, int | bool]:
    """Those of `names` that hold whole numbers."""
    found: dict[str, int | bool] = {}
    variables = frame.f_locals, frame.f_globals
    for name in names:
        value = _look_up(_parsed(name), variables)
        if isinstance(value, int):
            found[name] = value
        elif getattr(type(value), "is_Integer", False):  # sympy's
            found[name] = int(value)
    return found


class Tracer:
    """While entered, notes each `if` in Inductor and the decompositions: where, which way, on what values."""

    def __init__(self, cache: str, reach: str) -> None:
        self._entries = {name: pkgutil.resolve_name(name) for name in _ENTRIES[reach]}
        self._cache = Path(cache, "branches")
        self._cache.mkdir(exist_ok=True)
        self._files: dict[str, dict[int, Site]] = {}
        self._tracers: dict[types.CodeType, dict[int, Any]] = {}
        self._met: Counter[tuple[str, int]] = Counter()
        self._unsent: list[tuple[str, int, str, bool, dict[str, int | bool]]] = []
        self._hooks = contextlib.ExitStack()

    def __enter__(self) -> None:
        for name, entry in self._entries.items():
            self._hooks.enter_context(mock.patch(name, self._tracing(entry)))

    def __exit__(self, *_: Any) -> None:
        self._hooks.close()

    def _tracing(self, entry: Callable[..., Any]) -> Callable[..., Any]:
        def traced(*args: Any, **kwargs: Any) -> Any:
            outer = sys.gettrace()
            sys.settrace(self._on_call)
            try:
                return entry(*args, **kwargs)
            finally:
                sys.settrace(outer)
                channel.add(branches=self._unsent)  # now: running the kernel may end the process
                self._unsent = []

        return traced

    def _sites_of(self, path: str) -> dict[int, Site]:
        if path not in self._files:
            source = Path(path).read_bytes()
            saved = self._cache / hashlib.sha256(source + Path(__file__).read_bytes()).hexdigest()[:24]
            try:
                table = json.loads(saved.read_text())
            except (OSError, ValueError):
                table = {
                    node.lineno: (
                        node.test.end_lineno,
                        node.body[0].lineno,
                        node.body[-1].end_lineno,
                        ast.unparse(node.test),
                        _names(node.test),
                    )
                    for node in ast.walk(ast.parse(source))
                    if isinstance(node, ast.If) and node.body[0].lineno > (node.test.end_lineno or 0)
                }
                with contextlib.suppress(OSError):
                    saved.write_text(json.dumps(table))
            self._files[path] = {int(line): site for line, site in table.items()}
        return self._files[path]

    def _on_call(self, frame: types.FrameType, _event: str, _arg: Any) -> Any:
        code = frame.f_code
        sites = self._tracers.get(code)
        if sites is None:
            sites = self._tracers[code] = self._sites_in(code)
        return self._follower(code.co_filename[len(_ROOT) :], sites) if sites else None

    def _sites_in(self, code: types.CodeType) -> dict[int, Any]:
        """Every line of each test, since a test that spans lines does not start on its first."""
        path = code.co_filename
        if (
            not path.startswith(_WATCHED)
            or any(f"/{part}" in path[len(_ROOT) :] for part in _IGNORED)
            or code.co_name[0] == "<"
        ):
            return {}
        lines = {line for _, _, line in code.co_lines()}
        return {
            line: (first, *site)
            for first, site in self._sites_of(path).items()
            for line in range(first, site[0] + 1)
            if line in lines
        }

    def _follower(self, file: str, sites: dict[int, Any]) -> Any:
        pending: Any = None

        def follow(frame: types.FrameType, event: str, _arg: Any) -> Any:
            nonlocal pending
            line = frame.f_lineno
            if pending:
                (first, last, body_first, body_last, test, _), values = pending
                if event == "line" and first <= line <= last:
                    return follow
                pending = None
                if event != "exception":
                    self._met[file, first] += 1
                    self._unsent.append((file, first, test, body_first <= line <= body_last, values))
            if event == "line" and line in sites and self._met[file, sites[line][0]] < _MOST_PER_SITE:
                pending = sites[line], _values(sites[line][-1], frame)
            return follow

        return follow


def force(branch: dict[str, Any]) -> None:
    """Make the `if` at a line go `branch["outcome"]` whenever it sees `branch["values"]`."""
    path = _ROOT + branch["file"]
    importlib.import_module(branch["file"].removesuffix(".py").removesuffix("/__init__").replace("/", "."))
    tree = ast.parse(Path(path).read_bytes())
    statement = next(node for node in ast.walk(tree) if isinstance(node, ast.If) and node.lineno == branch["line"])
    names = _names(statement.test)

    def decide(natural: Any) -> Any:
        return branch["outcome"] if _values(names, sys._getframe(1)) == branch["values"] else natural

    vars(builtins)["_compilecheck_decide"] = decide
    statement.test = ast.Call(ast.Name("_compilecheck_decide", ast.Load()), [statement.test], [])
    patched = compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True)
    replacements = {(code.co_name, code.co_firstlineno): code for code in _enclosing(patched, branch["line"])}
    for function in _functions():
        code = function.__code__
        if code.co_filename == path and (code.co_name, code.co_firstlineno) in replacements:
            function.__code__ = replacements[code.co_name, code.co_firstlineno]


def _enclosing(code: types.CodeType, line: int) -> list[types.CodeType]:
    inner = [each for const in code.co_consts if isinstance(const, types.CodeType) for each in _enclosing(const, line)]
    return [code, *inner] if inner or any(number == line for _, _, number in code.co_lines()) else []


def _functions() -> list[types.FunctionType]:
    gc.unfreeze()  # frozen objects are not listed
    found = [each for each in gc.get_objects() if type(each) is types.FunctionType]
    gc.freeze()
    return found
