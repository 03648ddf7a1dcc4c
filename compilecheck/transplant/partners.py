"""What has to move with a definition: the new names that it uses, and the other end of a change that an error names."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence

from compilecheck.frames import Frame, frames_in
from compilecheck.transplant.definitions import NEWER, OLDER, Changed
from compilecheck.transplant.wheels import Wheels

_WORD = re.compile(r"[A-Za-z_]\w*")
_BARE_NAME, _ATTRIBUTE = re.compile(r"(?<![\w.])[A-Za-z_]\w*"), re.compile(r"\.([A-Za-z_]\w*)")
_COMMENT = re.compile(r"(?m)(?:^|\s)# .*")
_DEFINED = re.compile(r"\n *(?:def |class |(?:self\.)?(?=\w+(?::| =)))(\w+)")
_BUILT_IN_NAMES = {name for kind in (object, dict, list, set, str) for name in dir(kind)}
_BAD_CALL = re.compile(r"([\w.]+)\(\) (?:got|takes|missing)")
_NO_NAME = re.compile(r"(?:no attribute|import name|NameError: name|config\S*\.) ?'?(\w+)")
_CLASH = re.compile(r"(?:duplicate registrations|a fallback and a decomp).*?(aten\.\w+)")
_UNDECLARED = re.compile(r"error: .*")
_NEAR = 3  # frames from the end of a traceback. Those further out are on the stack of any error


class Partners:
    """For transplants into one of the two builds, the host. The other is the donor."""

    def __init__(self, wheels: Wheels, host: int) -> None:
        self._wheels, self._host, self._donor = wheels, host, 1 - host
        self._helpers: dict[Changed, list[Changed]] = {}
        self._bindings: dict[str, dict[Changed, set[str]]] = {}
        self._new: dict[str, list[Changed]] = {}
        for change in wheels.changes_read:
            if self._is_new(change) and change.kind != "import":
                self._new.setdefault(change.name, []).append(change)
        texts = [wheels.text(host, file) or "" for file in {each.file for each in wheels.changes_read}]
        self._hosts_names = {name for text in texts for name in _DEFINED.findall(text)} | _BUILT_IN_NAMES

    def with_helpers(self, changes: Iterable[Changed]) -> list[Changed]:
        found = list(changes)
        for change in found:  # which grows meanwhile
            found += [each for each in self.helpers_of(change) if each not in found]
        return found

    def helpers_of(self, change: Changed) -> list[Changed]:
        """What it uses and the host lacks. Such a name does nothing until something uses it."""
        if change not in self._helpers:
            found = self._new_headers(change) if change.is_header else self._new_names(change)
            self._helpers[change] = [each for each in dict.fromkeys(found) if each != change.whole()]
        return self._helpers[change]

    def _is_new(self, change: Changed) -> bool:
        return change.pieces[self._host] is None

    def _new_headers(self, change: Changed) -> Iterator[Changed]:
        for header in self._wheels.includes(self._donor, change.file):
            yield from filter(self._is_new, self._wheels.changes_in(header))

    def _new_names(self, change: Changed) -> Iterator[Changed]:
        piece = change.pieces[self._donor]
        if not (piece and piece.node):
            return
        text = _COMMENT.sub("", "".join(change.lines_for(self._host)))
        names, attributes = set(_BARE_NAME.findall(text)), set(_ATTRIBUTE.findall(text))
        yield from self._binding(change.file, names | {"annotations"})
        for name in sorted(attributes & self._new.keys()):
            yield from (each for each in self._new[name] if not self._may_override(each))
        for template in self._wheels.templates_loaded_by(text):
            yield from filter(self._is_new, self._wheels.changes_in(template))
        for node in ast.walk(piece.node) if "import " in text else ():
            if isinstance(node, ast.ImportFrom):
                yield from self._imported(change.file, node, names)

    def _binding(self, file: str, names: set[str]) -> Iterator[Changed]:
        """What the donor's file has at its top level under one of these names, and the host's lacks."""
        if file not in self._bindings:
            new = (each for each in self._wheels.changes_in(file) if self._is_new(each) and not each.owners)
            self._bindings[file] = {each: _bound_by(each, self._donor) for each in new}
        return (each for each, bound in self._bindings[file].items() if bound & names)

    def _may_override(self, change: Changed) -> bool:
        """A new method whose name the host has in another class is a change of its own, and no mere helper."""
        return change.name in self._hosts_names

    def _imported(self, file: str, node: ast.ImportFrom, kept: set[str]) -> Iterator[Changed]:
        parts = (node.module or "").split(".") if node.module else []
        if node.level:
            parts = ["torch", *file.split("/")[: -node.level], *parts]
        source = self._wheels.module_file(self._donor, parts[1:]) if parts[:1] == ["torch"] else None
        ours = (source and self._wheels.text(self._host, source)) or ""
        wanted = {alias.name for alias in node.names} & kept
        # Parsing a file takes time, and most imports name only what the host has too.
        if source and (self._wheels.has_read(source) or not all(re.search(rf"{name}\b", ours) for name in wanted)):
            yield from self._binding(source, wanted)

    def missing(self, error: str, present: Sequence[Changed]) -> list[Changed]:
        """The changes that an error of a transplant asks for."""
        frames = frames_in(error)[-1:]
        message = error.rpartition("\n  File ")[2]
        have = {each.whole() for each in present}
        others = [each for each in self._wheels.changes_read if each not in have]
        known = [each for each in others if each.pieces[self._donor]]
        found = [each for each in known if each.kind == "function" and _is_on(each, frames)]
        if clash := _CLASH.search(message):
            found = [each for each in others if _registers(each, clash[1])]
        if call := _BAD_CALL.search(message):
            # A dataclass may also have lost a field.
            found += [
                each
                for each in others
                if (each.pieces[self._donor] or each.kind == "value") and _is_called(each, call[1])
            ]
        if name := _NO_NAME.search(message):
            # Many files may import the name, and only one that the error came from can have lacked it.
            found += [
                each
                for each in known
                if self._supplies(each, name[1]) and (each.kind != "import" or f"torch/{each.file}" in message)
            ]
        if "unpack" in message and frames:
            called = set(re.findall(r"(\w+)\(", frames[0].source))
            found += [each for each in known if each.kind == "function" and each.name in called]
        if "CppCompileError" in error and (complaint := _UNDECLARED.search(error)):
            words = set(re.findall(r"[‘'](?:\w+::)*(\w+)", complaint[0]))
            found += [each for each in known if each.is_header and words & self._new_words(each)]
        return [each for each in dict.fromkeys(found) if not each.is_cosmetic]

    def _supplies(self, change: Changed, name: str) -> bool:
        if change.name == name:
            return self._is_new(change)
        stores = re.compile(rf"\.{name}(: .*)? = ")
        ours, theirs = ("".join(change.lines(side)) for side in (self._host, self._donor))
        return bool(stores.search(theirs)) and bool(ours) and not stores.search(ours)

    def _new_words(self, change: Changed) -> set[str]:
        return set(_WORD.findall(" ".join(change.edited(self._donor).values())))

    def suspects(self, error: str, chosen: Sequence[Changed]) -> list[Changed]:
        """The chosen change that altered what a call needs, or in or just below which an error was raised."""
        if call := _BAD_CALL.search(error.rpartition("\n  File ")[2]):
            moved = {each: self.with_helpers([each]) for each in chosen}
            if found := [each for each in chosen if any(_is_called(own, call[1]) for own in moved[each])]:
                return found
        for frame in reversed(frames_in(error)[-_NEAR:]):
            if found := [each for each in chosen if any(_is_on(own, [frame]) for own in self.with_helpers([each]))]:
                return found
        return []


def _bound_by(change: Changed, side: int) -> set[str]:
    piece = change.pieces[side]
    if change.kind != "statement" or not (piece and piece.node):
        return {change.name}
    found = set()
    for node in ast.walk(piece.node) if isinstance(piece.node, ast.If | ast.Try | ast.Assign) else ():
        if isinstance(node, ast.alias):
            found.add(node.asname or node.name)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            found.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.add(node.id)
    return found


def _is_on(change: Changed, frames: Sequence[Frame]) -> bool:
    """Whether one of the frames runs the definition, or a function inside it."""
    for frame in frames:
        if frame.path.endswith(f"/torch/{change.file}"):
            text = "".join([*change.lines(OLDER), *change.lines(NEWER)])
            if f"def {frame.function}(" in text and frame.source in text:
                return True
    return False


def _is_called(change: Changed, called: str) -> bool:
    """A dataclass is called with its fields."""
    if change.kind == "value":
        return called == ".".join([*change.owners, "__init__"])
    return change.kind == "function" and called.partition(".<locals>")[0] == change.title


def _registers(change: Changed, operator: str) -> bool:
    """Whether it adds the operator to a table or takes it out, as a decorator, a call or a list does."""
    edited = (line for side in (OLDER, NEWER) for line in change.edited(side).values())
    lines = (line for line in edited if change.kind != "function" or line.startswith("@"))
    return change.kind != "file" and any(re.search(rf"{re.escape(operator)}\b", line) for line in lines)
