"""Shrinks a script's text: statements, branches, layers, operators, arguments and sizes."""

import ast
import builtins
import copy
import symtable
from collections.abc import Callable, Iterator

from compilecheck.search.scale import roundest
from compilecheck.search.shrink import shrink
from compilecheck.targets.slots import slots, with_values

FirstThatFails = Callable[[list[str]], int | None]
_BLOCKS = ("body", "orelse", "finalbody")


def count_lines(source: str) -> int:
    return sum(bool(line.strip()) for line in source.splitlines())


def is_plausible(source: str) -> bool:
    """Whether it compiles and defines what it uses. Most candidates fail here, which costs no trial."""
    try:
        compile(source, "repro.py", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return False
    top = symtable.symtable(source, "repro.py", "exec")
    tables, used, defined = [top], set(), {"__file__", "__name__", *dir(builtins)}
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            if table is top or symbol.is_global():
                if symbol.is_assigned() or symbol.is_imported():
                    defined.add(symbol.get_name())
                elif symbol.is_referenced():
                    used.add(symbol.get_name())
    return "compile" in source and (used <= defined or "import *" in source)


def _text(tree: ast.Module) -> str:
    return ast.unparse(ast.fix_missing_locations(tree)) + "\n"


def shrink_source(source: str, first_that_fails: FirstThatFails) -> str:
    """`source` must show the failure."""
    while True:
        before = source
        for edits in (_branch_edits, _expression_edits):
            source = _drop_statements(_drop_unused(source, first_that_fails), first_that_fails)
            source = _apply_edits(source, edits, first_that_fails)
        if source == before:
            return source


def _drop_unused(source: str, first_that_fails: FirstThatFails) -> str:
    """In one trial: every top-level statement whose absence leaves no name undefined."""
    tree = ast.parse(source)
    for statement in reversed(list(tree.body)):
        if isinstance(statement, ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom):
            rest = [each for each in tree.body if each is not statement]
            if is_plausible(_text(ast.Module(rest, []))):
                tree.body = rest
    smaller = _text(tree)
    return smaller if smaller != source and first_that_fails([smaller]) is not None else source


def _drop_statements(source: str, first_that_fails: FirstThatFails) -> str:
    """Outer blocks first, so that whole functions go before their lines are tried."""
    tree = ast.parse(source)
    owners: list[ast.AST] = [tree]
    for owner in owners:
        for field in _BLOCKS:
            block = getattr(owner, field, None)
            if not isinstance(block, list) or not block:
                continue

            def text_with(statements: list[ast.stmt], owner: ast.AST = owner, field: str = field) -> str:
                setattr(owner, field, statements or ([ast.Pass()] if field == "body" else []))
                return _text(tree)

            def attempt(parts: list[list[ast.stmt]], text_with: Callable[..., str] = text_with) -> int | None:
                return first_that_fails([text_with(part) for part in parts])

            kept = block if isinstance(block[0], ast.Pass) and len(block) == 1 else shrink(block, attempt)
            text_with(kept)
            owners += kept
    return _text(tree)


Replacement = ast.AST | list[ast.stmt]


def _branch_edits(node: ast.AST) -> Iterator[Replacement]:
    if isinstance(node, ast.If | ast.For | ast.While | ast.With | ast.Try):
        yield from filter(None, (getattr(node, "orelse", []), node.body))
    elif isinstance(node, ast.IfExp):
        yield from (node.orelse, node.body)


def _expression_edits(node: ast.AST) -> Iterator[Replacement]:
    if isinstance(node, ast.BinOp):
        yield from (node.left, node.right)
    elif isinstance(node, ast.Call):
        if isinstance(node.func, ast.Attribute) and not ast.unparse(node.func.value).startswith(
            ("torch", "tl", "nn", "F")
        ):
            yield node.func.value  # x.op() -> x
        if len(node.args) == 1 or ast.unparse(node.func) == "print":  # layer(x) -> x
            yield from (each for each in node.args if not isinstance(each, ast.Constant | ast.Starred))
        layers = len(node.args) > 1 and all(isinstance(argument, ast.Call) for argument in node.args)
        for field in ("keywords", "args") if layers else ("keywords",):
            yield from _without_one(node, field)
    elif isinstance(node, ast.List):
        yield from _without_one(node, "elts")


def _without_one(node: ast.AST, field: str) -> Iterator[ast.AST]:
    items = getattr(node, field)
    for index in range(len(items)):
        smaller = copy.copy(node)
        setattr(smaller, field, items[:index] + items[index + 1 :])
        yield smaller


class _Replace(ast.NodeTransformer):
    def __init__(self, position: tuple[object, ...], replacement: Replacement) -> None:
        self.position, self.replacement = position, replacement

    def visit(self, node: ast.AST) -> object:
        return self.replacement if _position(node) == self.position else self.generic_visit(node)


def _position(node: ast.AST) -> tuple[object, ...]:
    return (
        type(node),
        *(getattr(node, name, None) for name in ("lineno", "col_offset", "end_lineno", "end_col_offset")),
    )


def _apply_edits(
    source: str, edits: Callable[[ast.AST], Iterator[Replacement]], first_that_fails: FirstThatFails
) -> str:
    """One walk from the last line to the first. After a success, it goes on from where it was."""
    tried = 0
    while True:
        nodes = sorted((n for n in ast.walk(ast.parse(source)) if hasattr(n, "lineno")), key=lambda n: -n.lineno)
        options = [(_position(node), replacement) for node in nodes for replacement in edits(node)][tried:]
        candidates = [_text(_Replace(*option).visit(ast.parse(source))) for option in options[:32]]  # type: ignore[arg-type]
        if not candidates:
            return source
        found = first_that_fails(candidates)
        tried += len(candidates) if found is None else found
        source = source if found is None else candidates[found]


def shrink_sizes(source: str, first_that_fails: FirstThatFails) -> str:
    """Lower the sizes as far as the failure allows: all at once, or each to a small number or to its boundary."""
    table = slots(ast.parse(source))
    small = {name: 2 for name, slot in table.items() if slot.is_size and int(slot.value) > 2}  # type: ignore[arg-type]
    if len(small) > 1 and first_that_fails([smallest := with_values(source, table, small)]) is not None:
        return smallest
    for name in list(table):
        table = slots(ast.parse(source))
        if name not in table or not table[name].is_size:
            continue
        failing, passing = int(table[name].value), 1  # type: ignore[arg-type]
        guesses = [n for n in (2, failing - 1) if passing < n < failing]
        while failing - passing > 1:
            guess = guesses.pop(0) if guesses else _likely_limit(passing, failing)
            if first_that_fails([with_values(source, table, {name: guess})]) is None:
                passing = guess
            else:
                failing = guess
            guesses = [n for n in guesses if passing < n < failing]
        source = with_values(source, table, {name: failing})
    return source


def _likely_limit(passing: int, failing: int) -> int:
    """A limit tends to be a round number, or the one after it."""
    if passing % 8 == 0 and failing - passing > 4:
        return passing + 1
    return roundest(passing + 1, failing - 1)
