"""Gives each dimension of a script a name of its own, so that a rule about sizes can be read against the script."""

import ast
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from compilecheck.targets.slots import shapes
from compilecheck.targets.values import constant

# The position of the first script that runs to its end in eager mode.
FirstThatRuns = Callable[[list[str]], int | None]
_MOST_TRIES = 16  # for one dimension


@dataclass(frozen=True)
class _Axis:
    name: str
    size: int
    node: ast.expr


def name_sizes(source: str, first_that_runs: FirstThatRuns) -> tuple[str, dict[str, int]]:
    """The script with its sizes in variables, and their values. Two axes share one only if they must be equal."""
    tree = ast.parse(source)
    axes = [
        _Axis(f"{owner}_dim{number}", size, node)
        for owner, shape in shapes(tree)
        for number, node in enumerate(shape)
        if type(size := constant(node)) is int and size > 1
    ]
    if not axes:
        return source, {}
    first = min(axis.node.lineno for axis in axes)
    sizes: dict[str, int] = {}
    names: dict[_Axis, str] = {}
    while axes:
        tied = _tied_to(axes[0], [each for each in axes[1:] if each.size == axes[0].size], source, first_that_runs)
        name = axes[0].name if axes[0].name not in sizes else f"{axes[0].name}_{len(sizes)}"
        sizes[name] = axes[0].size
        names |= dict.fromkeys(tied, name)
        axes = [each for each in axes if each not in tied]
    lines = _written(source, names).splitlines(keepends=True)
    before = max(statement.lineno for statement in tree.body if statement.lineno <= first)
    lines.insert(before - 1, f"{', '.join(sizes)} = {', '.join(map(str, sizes.values()))}\n")
    return "".join(lines), sizes


def _tied_to(axis: _Axis, equal: Sequence[_Axis], source: str, first_that_runs: FirstThatRuns) -> list[_Axis]:
    """The fewest axes that can change together with this one. Axes that were not seen to be tied stay apart."""
    subsets = (each for count in range(len(equal)) for each in itertools.combinations(equal, count))
    choices = [[axis, *others] for others in itertools.islice(subsets, _MOST_TRIES)]
    choices += [[axis, *equal]] if equal else []
    other = str(axis.size + min(axis.size, 16))  # a size that was a multiple of some block mostly stays one
    found = first_that_runs([_written(source, dict.fromkeys(choice, other)) for choice in choices])
    return [axis] if found is None else choices[found]


def _written(source: str, texts: dict[_Axis, str]) -> str:
    lines = [line.encode() for line in source.splitlines(keepends=True)]  # the parser counts columns in bytes
    for axis in sorted(texts, key=lambda each: -each.node.col_offset):
        node = axis.node
        line = lines[node.lineno - 1]
        lines[node.lineno - 1] = line[: node.col_offset] + texts[axis].encode() + line[node.end_col_offset :]
    return b"".join(lines).decode()
