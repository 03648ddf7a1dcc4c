"""Reads traces of the `if` statements that compiles went through."""

import ast
import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

_ARITHMETIC: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


class Evaluation(NamedTuple):
    """One evaluation of one `if`."""

    file: str
    line: int
    test: str
    outcome: bool
    values: dict[str, int | bool]  # of the names in the test that held whole numbers

    def limits(self, size: int) -> list[int]:
        """The numbers that the test compared `size` with."""
        if size not in self.values.values():
            return []
        pairs = ([_number(side, self.values) for side in sides] for sides in _comparisons(self.test))
        return [limit for a, b in pairs for own, limit in ((a, b), (b, a)) if own == size and limit is not None]


Trace = Sequence[Evaluation]


@dataclass(frozen=True)
class Parting:
    """An `if` that went one way in the passing compile and the other way in the failing one."""

    passing: Evaluation
    failing: Evaluation

    @property
    def on_numbers(self) -> bool:
        good, bad = self.passing.values, self.failing.values
        return any(type(good[name]) is int and good[name] != bad[name] for name in good.keys() & bad.keys())

    def is_limit_between(self, passing: int, failing: int) -> bool:
        """Whether it compares the size itself with a number that lies right at this boundary."""
        return bool(set(self.passing.limits(passing)) & set(self.failing.limits(failing)) & {passing, failing})


def limits(trace: Trace, size: int) -> list[int]:
    return list(dict.fromkeys(limit for evaluation in trace for limit in evaluation.limits(size)))


def partings(
    passing: Trace, failing: Trace, also_passing: Iterable[Trace] = (), also_failing: Iterable[Trace] = ()
) -> list[Parting]:
    """The first parting at each `if`, earliest first.

    One is left out as harmless if another passing size goes the failing way there, or the reverse.
    """
    good = dict(_numbered(passing))
    controls = [(dict(_numbered(trace)), False) for trace in also_passing]
    controls += [(dict(_numbered(trace)), True) for trace in also_failing]
    found: dict[tuple[str, int], Parting] = {}
    for key, evaluation in _numbered(failing):
        if key not in good or good[key].outcome == evaluation.outcome:
            continue
        if all((other[key].outcome == evaluation.outcome) == fails for other, fails in controls if key in other):
            found.setdefault(key[:2], Parting(good[key], evaluation))
    return list(found.values())


def _numbered(trace: Trace) -> Iterator[tuple[tuple[str, int, int], Evaluation]]:
    """Two compiles are lined up by how often each `if` has been met."""
    met: dict[tuple[str, int], int] = {}
    for evaluation in trace:
        count = met[evaluation.file, evaluation.line] = met.get((evaluation.file, evaluation.line), 0) + 1
        yield (evaluation.file, evaluation.line, count), evaluation


@functools.cache
def _comparisons(test: str) -> list[tuple[ast.expr, ast.expr]]:
    nodes = (node for node in ast.walk(ast.parse(test, mode="eval")) if isinstance(node, ast.Compare))
    return [pair for node in nodes for pair in zip([node.left, *node.comparators], node.comparators)]


def _number(node: ast.expr, values: dict[str, int | bool]) -> int | None:
    if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
        left, right = _number(node.left, values), _number(node.right, values)
        return _ARITHMETIC[type(node.op)](left, right) if left is not None and right else None
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "int" and node.args:
        return _number(node.args[0], values)
    value = node.value if isinstance(node, ast.Constant) else values.get(ast.unparse(node))
    return value if type(value) is int else None
