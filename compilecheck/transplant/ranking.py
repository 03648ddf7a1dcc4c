"""Which of the changed definitions could carry the difference, and in which order they are worth a trial.

A compile executes several hundred changed functions. The best sign of the right one is an edited line that the target
executes and a healthy program does not. The order decides only how soon an answer is found, never what it is.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from compilecheck.frames import Frame
from compilecheck.transplant.definitions import NEWER, OLDER, Changed, Hunk
from compilecheck.transplant.wheels import Wheels

_WORD = re.compile(r"[A-Za-z_]\w{2,}")
_SIDES = (OLDER, NEWER)
_FEW_HEADERS = 3
# These are read, or compiled by Triton, and so never show in a trace.
_UNTRACED = (
    "_inductor/config.py",
    "_dynamo/config.py",
    "_functorch/config.py",
    "fx/experimental/_config.py",
    "_inductor/runtime/triton_helpers.py",
)
_COMPILER = re.compile(r"_inductor/|_decomp/|_refs/|_prims|_meta_reg|_higher_order_ops/|include/")
_PLAIN_DECORATORS = re.compile(
    r"(static|class|abstract)method|property|cache|setter|contextmanager|override|final|wraps"
)


@dataclass
class Trace:
    """What one program did under one build."""

    lines: dict[str, set[int]] = field(default_factory=dict)  # by file
    generated: str = ""  # its graphs and kernels


@dataclass
class Clues:
    traces: Sequence[Trace]  # of the target, under each build
    healthy: Sequence[Trace]
    operators: set[str] = field(default_factory=set)  # the names of those that the target uses, or the failure blames
    message: str = ""
    frames: Sequence[Frame] = ()  # of the failure
    reaches_cpp: bool = False  # the failure comes no sooner than the C++ compiler


class Ranking:
    def __init__(self, wheels: Wheels, clues: Clues) -> None:
        self._wheels, self._clues = wheels, clues
        self._special = [_without(own.lines, usual.lines) for own, usual in zip(clues.traces, clues.healthy)]
        self._read = self._words_on([trace.lines for trace in clues.traces])
        self._read_specially = self._words_on(self._special) - self._words_on([each.lines for each in clues.healthy])
        self._generated = _words(each.generated for each in clues.traces) - _words(e.generated for e in clues.healthy)
        graphs = " ".join(each.generated for each in clues.traces)
        self._operators = clues.operators | set(re.findall(r"ops\.\w+\.(\w+)", graphs)) & self._generated
        self._said = set(re.findall(r"\w+_\w+|[A-Z][a-z]+[A-Z]\w+", clues.message))
        files = {file for trace in clues.traces for file in trace.lines} | set(_UNTRACED)
        files |= self._templates_used()
        files |= set(wheels.headers_of(graphs) if clues.reaches_cpp else ())
        changes = [change for file in sorted(files) for change in wheels.changes_in(file)]
        # A word such as `float` is in the edits of many headers, and so points at none.
        edited = Counter(word for each in changes if each.is_header for word in _edited_words(each))
        self._telling = {word for word in self._generated if edited[word] <= _FEW_HEADERS}
        self._scores = {each: self._score(each) for each in changes if self._could_matter(each)}

    def best_first(self) -> list[Changed]:
        return sorted(self._scores, key=lambda each: -self._scores[each])

    def score(self, change: Changed) -> float:
        return self._scores.get(change, 0)

    def was_run(self, change: Changed) -> bool:
        """Whether the trial called the function, or one that it had made."""
        return change.kind == "function" and any(self._lines_run(change, side) for side in _SIDES)

    def acts_at_import(self, change: Changed) -> bool:
        """Whether only a new interpreter can show what the change does."""
        if change.kind != "function":
            return not change.is_header
        older, newer = (_decorators(change, side) for side in _SIDES)
        if all(change.pieces):
            return older != newer or not any(self._was_entered(change, side) for side in _SIDES)
        return is_registered(change)

    def likely_hunks(self, change: Changed) -> list[Hunk]:
        """The hunks of a change, the likeliest first."""
        return sorted(change.hunks, key=lambda hunk: -self._hunk_score(change.cut_to([hunk])))

    def _words_on(self, sides: Sequence[Mapping[str, set[int]]]) -> set[str]:
        found: set[str] = set()
        for side, files in zip(_SIDES, sides):
            for file, numbers in files.items():
                lines = self._wheels.lines(side, file)
                found |= _words([" ".join(lines[number - 1] for number in numbers if number <= len(lines))])
        return found

    def _lines_run(self, change: Changed, side: int) -> set[int]:
        piece, run = change.pieces[side], self._clues.traces[side].lines.get(change.file, set())
        return run.intersection(range(piece.first, piece.last + 1)) if piece else set()

    def _was_entered(self, change: Changed, side: int) -> bool:
        """A function that only made closures at import time was not."""
        piece = change.pieces[side]
        assert piece and isinstance(piece.node, ast.FunctionDef)
        own = (each for each in piece.node.body if not isinstance(each, ast.FunctionDef | ast.ClassDef))
        run = self._lines_run(change, side)
        return any(run.intersection(range(each.lineno, (each.end_lineno or 0) + 1)) for each in own)

    def _could_matter(self, change: Changed) -> bool:
        if change.kind == "import" or change.name == "__all__":
            return False
        if change.kind == "file":
            return all(change.pieces) and bool(change.edited(OLDER) or change.edited(NEWER))
        if change.kind == "function":
            is_used = self.was_run(change) or change.name in self._generated | self._operators
            is_used = is_used or (change.name in self._read and "cache" in " ".join(_decorators(change, NEWER)))
            is_used = is_used or (is_registered(change) and bool(self._operators & _decorated_with(change)))
        else:
            is_used = change.name in self._read or bool(self._operators & _edited_words(change))
        return is_used and not change.is_cosmetic

    def _templates_used(self) -> set[str]:
        """A template is loaded at import time, by a module that the target went on to use."""
        texts = (self._wheels.text(side, file) or "" for side in _SIDES for file in self._special[side])
        return {template for text in texts for template in self._wheels.templates_loaded_by(text)}

    def _score(self, change: Changed) -> float:
        """That of its best hunk, since one function often holds several changes."""
        if change.kind != "file" and not all(change.pieces):
            return self._hunk_score(change)
        return max(self._hunk_score(change.cut_to([hunk])) for hunk in change.hunks)

    def _hunk_score(self, change: Changed) -> float:
        edited = [change.edited(side) for side in _SIDES]
        words = _words(line for own in edited for line in own.values())
        score = 1.0 * bool(_COMPILER.match(change.file)) - min(sum(map(len, edited)) / 50, 1.5)
        score += 2 * any(name in change.name for name in self._operators) + bool(self._operators & words)
        score += bool(self._said & (words | {change.name}))
        if change.is_header:
            return score + 2 * min(len(self._telling & _words([change.title, *words])), 2)
        if change.kind == "file":
            return score + 2
        if not self.was_run(change):
            return score + 3 * (change.name in self._read_specially or change.name in self._generated)
        score += any(edited[side].keys() & self._lines_run(change, side) for side in _SIDES)
        score += 3 * any(edited[side].keys() & self._special[side].get(change.file, set()) for side in _SIDES)
        near = [each for each in self._clues.frames[-4:] if each.path.endswith(f"/torch/{change.file}")]
        return score + 2 * any(each.function == change.name for each in near)


def is_registered(change: Changed) -> bool:
    """Whether defining it does more than to bind its name."""
    return any(not _PLAIN_DECORATORS.search(each) for side in _SIDES for each in _decorators(change, side))


def _decorators(change: Changed, side: int) -> list[str]:
    piece = change.pieces[side]
    return [ast.unparse(each) for each in getattr(piece and piece.node, "decorator_list", [])]


def _decorated_with(change: Changed) -> set[str]:
    return _words(each for side in _SIDES for each in _decorators(change, side))


def _words(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in _WORD.findall(text)}


def _edited_words(change: Changed) -> set[str]:
    return _words(line for side in _SIDES for line in change.edited(side).values())


def _without(lines: Mapping[str, set[int]], usual: Mapping[str, set[int]]) -> dict[str, set[int]]:
    return {file: rest for file, numbers in lines.items() if (rest := numbers - usual.get(file, set()))}
