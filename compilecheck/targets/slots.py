"""Finds the sizes in a plain script, and writes the script again with other values in their place."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from compilecheck.authoring import Value
from compilecheck.targets.values import constant

# Calls whose positional arguments are a shape, and calls that take one as a tuple.
_SHAPE_CALLS = {"randn", "rand", "zeros", "ones", "empty", "eye", "randperm", "arange"}
_SHAPE_CALLS |= {"view", "reshape", "expand", "new_zeros", "new_ones", "new_empty"}
_TUPLE_CALLS = {"full", "randint", "normal", "new_full", "broadcast_to", "Size", "empty_strided"}
# Calls whose first arguments size a layer, and must move together with the input's shape.
_LAYERS = re.compile(r"Linear|Conv(Transpose)?\dd|Embedding|\w+Norm(\dd)?|LSTM|GRU|RNN|MultiheadAttention")


@dataclass
class Slot:
    """A value in the source that can be changed, with all the places that hold it."""

    value: Value
    places: list[ast.expr] = field(default_factory=list)
    is_literal: bool = False

    @property
    def is_size(self) -> bool:
        return type(self.value) is int


def _statements(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Those at top level, in the main guard, or in a `with` or `try` there."""
    for statement in block:
        if isinstance(statement, ast.With | ast.Try) or (
            isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)
        ):
            yield from _statements(statement.body)
        else:
            yield statement


def _assignments(statement: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
        return
    for target in statement.targets[:1] if isinstance(statement, ast.Assign) else [statement.target]:
        pairs: list[tuple[ast.expr, ast.expr]] = [(target, statement.value)]
        if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
            pairs = list(zip(target.elts, statement.value.elts))
        yield from ((name.id, value) for name, value in pairs if isinstance(name, ast.Name))


def _call_name(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


def shapes(tree: ast.Module) -> Iterator[tuple[str, list[ast.expr]]]:
    """Each shape that is written out, with a name for what it shapes."""
    owners = {
        id(part): name for node in ast.walk(tree) for name, value in _assignments(node) for part in ast.walk(value)
    }
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Call | ast.Assign)]
    used = {
        getattr(argument.value if isinstance(argument, ast.Starred) else argument, "id", None)
        for node in nodes
        if isinstance(node, ast.Call) and _call_name(node) in _SHAPE_CALLS | _TUPLE_CALLS
        for argument in node.args
    }
    for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset)):
        if isinstance(node, ast.Assign):
            for name, value in _assignments(node):
                if name in used and isinstance(value, ast.Tuple | ast.List):
                    yield name, value.elts
        elif (call := _call_name(node)) in _SHAPE_CALLS | _TUPLE_CALLS:
            arguments = [*node.args, *(keyword.value for keyword in node.keywords if keyword.arg == "size")]
            tuples = [each.elts for each in arguments if isinstance(each, ast.Tuple | ast.List)]
            if tuples or (call in _SHAPE_CALLS and (call != "arange" or len(node.args) == 1)):
                yield owners.get(id(node), call), tuples[0] if tuples else node.args


def slots(tree: ast.Module) -> dict[str, Slot]:
    """Variables by their names, then literals in shapes as `x_dim1`.

    Equal literals are one size and change together, since shapes that must agree are usually equal.
    """
    found: dict[str, Slot] = {}
    for statement in _statements(tree.body):
        for name, node in _assignments(statement):
            if (value := constant(node)) is not None:
                slot = found.setdefault(name, Slot(value))
                if slot.value == value:
                    slot.places.append(node)
    literals: dict[Value, Slot] = {}
    for owner, shape in shapes(tree):
        for axis, node in enumerate(shape):
            value = constant(node)
            if type(value) is not int or value < 0:
                continue
            if value not in literals or value <= 1:  # ones are everywhere, and have nothing in common
                name = f"{owner}_dim{axis}"
                name = name if name not in found else f"{name}_line{node.lineno}"
                literals[value] = found.setdefault(name, Slot(value, is_literal=True))
            literals[value].places.append(node)
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and _LAYERS.fullmatch(_call_name(call)):
            for argument in call.args[:2]:
                if type(value := constant(argument)) is int and value > 1 and value in literals:
                    literals[value].places.append(argument)
    return found


def with_values(source: str, table: Mapping[str, Slot], values: Mapping[str, Value]) -> str:
    """Every line keeps its number, so that tracebacks point into the user's file."""
    lines = source.encode().split(b"\n")  # the parser counts columns in bytes
    edits = [
        (node, value) for name, value in values.items() if value != table[name].value for node in table[name].places
    ]
    for node, value in sorted(edits, key=lambda edit: (edit[0].lineno, edit[0].col_offset), reverse=True):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        text = repr(value) if value == value and value not in (float("inf"), -float("inf")) else f"float('{value}')"
        padded = text if first == last else f"({text}" + "\n" * (last - first) + ")"
        joined = lines[first][: node.col_offset] + padded.encode() + lines[last][node.end_col_offset :]
        lines[first : last + 1] = joined.split(b"\n")
    return b"\n".join(lines).decode()
