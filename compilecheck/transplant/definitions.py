"""Splits the difference between two versions of a file into definitions, and each of those into hunks."""

import ast
import copy
import difflib
import functools
import gc
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

Kind = Literal["function", "class", "value", "import", "statement", "file"]
OLDER, NEWER = 0, 1  # a side, as an index into each pair here
_HUNK_GAP = 1  # changes with no more than twice so many equal lines between them are one hunk
_CPP_NAME = re.compile(r"^ {0,2}(?:(?:struct|class) (\w+)|(?=[a-zA-Z_])(?!if|for|while|return|switch)[^=(]*?(\w+)\()")


@dataclass(frozen=True)
class Piece:
    """A definition as one build has it."""

    first: int
    last: int
    lines: tuple[str, ...]
    node: ast.stmt | None = None

    @property
    def text(self) -> str:
        return "".join(self.lines)


class Hunk(NamedTuple):
    """Positions in the lines of each side's piece."""

    older: range
    newer: range


@dataclass(frozen=True)
class Changed:
    """A definition that differs between the builds, or that only one has. A header or a template is one as a whole."""

    file: str  # inside torch
    key: str  # tells it from the others of its file
    only: tuple[Hunk, ...] | None = None  # the part of its change that is meant, if not all
    name: str = field(default="", compare=False)
    owners: tuple[str, ...] = field(default=(), compare=False)  # the classes around it
    kind: Kind = field(default="file", compare=False)
    pieces: tuple[Piece | None, Piece | None] = field(default=(None, None), compare=False, repr=False)
    anchor: int = field(default=0, compare=False)  # the line after which it goes on a side that lacks it

    @property
    def is_header(self) -> bool:
        return self.file.startswith("include/")

    @property
    def title(self) -> str:
        """Its name for the user."""
        if self.is_header and self.only:
            names = (_cpp_name(self.lines(NEWER), hunk.newer.start) for hunk in self.only)
            return ", ".join(dict.fromkeys(filter(None, names))) or self.name
        return ".".join([*self.owners, self.name])

    def lines(self, side: int) -> tuple[str, ...]:
        piece = self.pieces[side]
        return piece.lines if piece else ()

    @functools.cached_property
    def hunks(self) -> tuple[Hunk, ...]:
        if self.only is not None:
            return self.only
        matcher = difflib.SequenceMatcher(None, self.lines(OLDER), self.lines(NEWER), autojunk=False)
        groups = ([edit for edit in group if edit[0] != "equal"] for group in matcher.get_grouped_opcodes(_HUNK_GAP))
        return tuple(Hunk(range(each[0][1], each[-1][2]), range(each[0][3], each[-1][4])) for each in groups)

    def cut_to(self, hunks: Sequence[Hunk]) -> "Changed":
        return replace(self, only=tuple(sorted(hunks, key=lambda hunk: hunk.older.start)))

    def whole(self) -> "Changed":
        return replace(self, only=None)

    def lines_for(self, host: int) -> list[str]:
        """What takes the place of the host's piece."""
        theirs = self.lines(1 - host)
        if self.only is None:
            return list(theirs)
        lines = list(self.lines(host))
        for hunk in reversed(self.only):
            lines[hunk[host].start : hunk[host].stop] = [theirs[position] for position in hunk[1 - host]]
        return lines

    def edited(self, side: int) -> dict[int, str]:
        """The lines of code that only this side has, by their number in its file. Indenting a line is no edit."""
        piece, other = self.pieces[side], self.lines(1 - side)
        found = {}
        for hunk in self.hunks:
            theirs = {other[position].strip() for position in hunk[1 - side]}
            for position in hunk[side]:
                assert piece
                text = piece.lines[position].strip()
                if text and text not in theirs and not text.startswith(("# ", "//")):
                    found[piece.first + position] = text
        return found

    @functools.cached_property
    def is_cosmetic(self) -> bool:
        """Whether only comments, layout, docstrings or annotations differ."""
        older, newer = (piece and piece.node for piece in self.pieces)
        return bool(older and newer and self.kind != "class" and _do_the_same(older, newer))

    def diff(self) -> str:
        """From the older build to the newer, with the older one's line numbers."""
        offset = piece.first - 1 if (piece := self.pieces[OLDER]) else self.anchor
        lines = difflib.unified_diff([*self.lines(OLDER)], self.lines_for(OLDER), n=2)
        return "".join(_shifted(line, offset) for line in list(lines)[2:])


def _shifted(line: str, offset: int) -> str:
    if not line.startswith("@@"):
        return line
    return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + offset), line)


def _cpp_name(lines: Sequence[str], position: int) -> str | None:
    """Of the nearest function or class that starts at or above a line."""
    found = next(filter(None, map(_CPP_NAME.match, reversed(lines[: position + 1]))), None)
    return found and (found[1] or found[2])


def _do_the_same(ours: object, theirs: object) -> bool:
    """Whether two trees are equal but for docstrings and annotations."""
    if isinstance(ours, list) and isinstance(theirs, list):
        ours, theirs = ([each for each in own if not _is_docstring(each)] for own in (ours, theirs))
        return len(ours) == len(theirs) and all(map(_do_the_same, ours, theirs))
    if not (isinstance(ours, ast.AST) and isinstance(theirs, ast.AST)):
        return type(ours) is type(theirs) and ours == theirs
    ours, theirs = _unannotated(ours), _unannotated(theirs)
    fields = (name for name in ours._fields if name not in ("annotation", "returns", "type_comment"))
    return type(ours) is type(theirs) and all(_do_the_same(getattr(ours, f), getattr(theirs, f)) for f in fields)


def _unannotated(node: ast.AST) -> ast.AST:
    return ast.Assign([node.target], node.value) if isinstance(node, ast.AnnAssign) and node.value else node


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def lines_of(text: str) -> list[str]:
    """As Python counts them: `splitlines` also splits at a form feed."""
    return io.StringIO(text if text.endswith("\n") or not text else text + "\n").readlines()


def of_whole_file(file: str, older: str | None, newer: str | None) -> Changed:
    def piece(text: str | None) -> Piece | None:
        lines = tuple(lines_of(text or ""))
        return None if text is None else Piece(1, len(lines), lines)

    return Changed(file, "", name=file.rpartition("/")[2], pieces=(piece(older), piece(newer)))


class _Entry(NamedTuple):
    name: str
    kind: Kind
    piece: Piece


def of_module(file: str, older: str, newer: str) -> list[Changed]:
    """Raises SyntaxError if this Python cannot read either."""
    lines = lines_of(older), lines_of(newer)
    was_on = gc.isenabled()
    gc.disable()  # collecting among the trees of a few hundred files would take half the time, and free nothing
    try:
        return list(_compare(file, lines, (ast.parse(older).body, ast.parse(newer).body), (), "", (0, 0)))
    finally:
        if was_on:
            gc.enable()


def _compare(
    file: str,
    lines: tuple[list[str], list[str]],
    bodies: tuple[list[ast.stmt], list[ast.stmt]],
    owners: tuple[str, ...],
    prefix: str,
    starts: tuple[int, int],
) -> Iterator[Changed]:
    """Two blocks that stand for each other. `starts` has the line before each."""
    sides = [_entries(body, own) for body, own in zip(bodies, lines)]
    for side in (OLDER, NEWER):
        anchor = starts[1 - side]
        for key, (name, kind, piece) in sides[side].items():
            other = sides[1 - side].get(key)
            changed = Changed(file, prefix + key, None, name, owners, kind)
            if other is None:
                # Nothing may come before an import from the future.
                place = 0 if key == "import annotations" else anchor
                yield replace(changed, pieces=(None, piece) if side == NEWER else (piece, None), anchor=place)
                continue
            anchor = other.piece.last
            if side == OLDER and kind != "import" and piece.lines != other.piece.lines:
                yield from _within(replace(changed, pieces=(piece, other.piece)), lines)


def _within(changed: Changed, lines: tuple[list[str], list[str]]) -> Iterator[Changed]:
    """A class or an `if` that both sides have is no unit: its head and its members are."""
    older, newer = changed.pieces
    assert older and newer
    old_body, new_body = _members(older), _members(newer)
    if not (old_body and new_body):
        yield changed
        return
    old_head, new_head = _head(older, old_body), _head(newer, new_body)
    if changed.kind == "class" and not _do_the_same(_class_head(older), _class_head(newer)):
        yield replace(changed, pieces=(old_head, new_head))
    owners = (*changed.owners, changed.name) if changed.kind == "class" else changed.owners
    starts = old_head.last, new_head.last
    yield from _compare(changed.file, lines, (old_body, new_body), owners, f"{changed.key}/", starts)


def _members(piece: Piece) -> list[ast.stmt]:
    node = piece.node
    if not (isinstance(node, ast.ClassDef) or (isinstance(node, ast.If) and not node.orelse)):
        return []
    first = node.body[0]
    starts_its_line = not piece.lines[first.lineno - piece.first][: first.col_offset].strip()
    return node.body if starts_its_line else []


def _head(piece: Piece, body: list[ast.stmt]) -> Piece:
    last = _first_line(body[0]) - 1
    return replace(piece, last=last, lines=piece.lines[: last - piece.first + 1])


def _class_head(piece: Piece) -> list[ast.AST]:
    assert isinstance(piece.node, ast.ClassDef)
    return [*piece.node.decorator_list, *piece.node.bases, *piece.node.keywords]


def _first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])


def _entries(body: list[ast.stmt], lines: list[str]) -> dict[str, _Entry]:
    found, met = {}, Counter[str]()
    for node in body:
        first, last = _first_line(node), node.end_lineno or node.lineno
        piece = Piece(first, last, tuple(lines[first - 1 : last]), node)
        for key, entry in _named(node, piece):
            met[key] += 1
            found[key if met[key] == 1 else f"{key}#{met[key]}"] = entry
    return found


def _named(node: ast.stmt, piece: Piece) -> Iterator[tuple[str, _Entry]]:
    """Each thing that a statement defines, under a key that stays the same when its content changes."""
    match node:
        case ast.FunctionDef(name=name, decorator_list=decorators):
            # Registered functions are often all called `_`, and a property's setter has the getter's name.
            marks = [
                mark for mark in map(ast.unparse, decorators) if name == "_" or mark.endswith(("setter", "overload"))
            ]
            yield " ".join([name, *marks]), _Entry(name, "function", piece)
        case ast.ClassDef(name=name):
            yield f"class {name}", _Entry(name, "class", piece)
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            yield f"{name} =", _Entry(name, "value", piece)
        case ast.Import() | ast.ImportFrom():
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                single = copy.copy(node)
                single.names = [alias]
                line = f"{' ' * node.col_offset}{ast.unparse(single)}\n"
                yield (
                    f"import {alias.asname or alias.name}",
                    _Entry(name, "import", replace(piece, lines=(line,), node=single)),
                )
        case ast.Expr(value=ast.Call(func=function, args=arguments)):
            short = [text for text in map(ast.unparse, arguments[:1]) if len(text) < 60]
            name = f"{ast.unparse(function)}({''.join(short)})"
            yield name, _Entry(name, "statement", piece)
        case ast.If(test=ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING"), orelse=[]):
            pass
        case _ if not _is_docstring(node):
            name = piece.lines[0].strip().partition(" = ")[0].removesuffix(":")
            yield name, _Entry(name, "statement", piece)
