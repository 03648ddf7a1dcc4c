"""Reads the whole numbers that the test of an `if` in torch looks at."""

import ast
import functools
import os
import types
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._config_module import ConfigModule

ROOT = os.path.dirname(os.path.dirname(torch.__file__)) + os.sep  # a branch's file is named from here


def _is_lookup(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript):
        return _is_lookup(node.value) and (_is_lookup(node.slice) or isinstance(node.slice, ast.Constant))
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_lookup(node.value))


def names_in(node: ast.AST) -> list[str]:
    """The variables, attributes and items that a test reads, as source text."""
    if _is_lookup(node):
        return [ast.unparse(node)]
    parts = [part for part in ast.iter_child_nodes(node) if part is not getattr(node, "func", None)]
    return list(dict.fromkeys(name for part in parts for name in names_in(part)))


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


def values_of(names: list[str], frame: types.FrameType) -> dict[str, int | bool]:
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
