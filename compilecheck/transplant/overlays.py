"""Writes the folder that a trial lays over an installed torch."""

import ast
import hashlib
import json
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compilecheck.protocol.transplants import MANIFEST, Graft
from compilecheck.transplant.definitions import Changed
from compilecheck.transplant.wheels import Wheels


@dataclass(frozen=True)
class Overlay:
    files: Mapping[str, str] = field(default_factory=dict)  # the text of each, by its path inside torch
    spare: str | None = None  # the folder of another torch, for modules that this one lacks
    packages: Mapping[str, str] = field(default_factory=dict)  # for each, the folder to import it from

    def write(self, parent: Path) -> str:
        """Equal overlays get the same folder, so that the oracle knows a trial that it has run."""
        manifest = json.dumps({"spare": self.spare, "packages": self.packages}, sort_keys=True)
        folder = parent / hashlib.sha256(json.dumps([manifest, sorted(self.files.items())]).encode()).hexdigest()[:16]
        if not folder.exists():
            (folder / "torch").mkdir(parents=True)
            for file, text in self.files.items():
                (folder / "torch" / file).parent.mkdir(parents=True, exist_ok=True)
                (folder / "torch" / file).write_text(text, encoding="utf-8")
            (folder / MANIFEST).write_text(manifest, encoding="utf-8")
        return str(folder)


def of_changes(wheels: Wheels, host: int, changes: Iterable[Changed]) -> Overlay:
    """The host's files, with these definitions as the other build has them."""
    by_file = defaultdict(list)
    for change in changes:
        by_file[change.file].append(change)
    files = {file: _spliced(wheels.lines(host, file), host, own) for file, own in by_file.items()}
    return Overlay(files, spare=str(wheels.roots[1 - host]))


def _spliced(original: Sequence[str], host: int, changes: Sequence[Changed]) -> str:
    edits = []
    for change in changes:
        ours, theirs = change.pieces[host], change.pieces[1 - host]
        start, stop = (ours.first - 1, ours.last) if ours else (change.anchor, change.anchor)
        lines = change.lines_for(host)
        if ours and ours.node and not theirs:  # it may have been all that its block held
            lines = [f"{' ' * ours.node.col_offset}pass\n"]
        edits.append((start, stop, theirs.first if theirs else 0, lines))
    result = list(original)
    for start, stop, _, lines in sorted(edits, reverse=True):
        result[start:stop] = lines
    return "".join(result)


def is_well_formed(change: Changed, host: int) -> bool:
    """Some of a function's hunks may not parse without the others."""
    if change.only is None or change.kind == "file":
        return True
    try:
        ast.parse("if True:\n" + textwrap.indent("".join(change.lines_for(host)), " "))
    except SyntaxError:
        return False
    return True


def graft_of(change: Changed, host: int) -> Graft:
    ours = change.pieces[host]
    replaces = (ours.first, ours.last) if ours else ()
    return Graft(change.file, change.owners, change.name, "".join(change.lines_for(host)), replaces)
