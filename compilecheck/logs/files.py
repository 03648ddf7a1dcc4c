"""Reads the errors in files, folders and standard input, and keeps account of what could not be read."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from compilecheck import reading
from compilecheck.errors import UsageError
from compilecheck.logs import containers, parse

_OWN_REPORT = re.compile(rb'\{\s*"schema_version": ?\d+,\s*"version"')


@dataclass
class Logs:
    names: Sequence[str]
    unread: dict[str, str] = field(default_factory=dict)  # a sentence for each log with an error that was not read
    damaged: list[str] = field(default_factory=list)  # and one for each that could not be read to its end

    def __iter__(self) -> Iterator[tuple[str, Iterator[tuple[str, parse.Error]]]]:
        """Each log's name, and its errors with their streams. Take them all before asking for the next log."""
        for name, file in self._files():
            source = reading.InputFile(name)
            for inner, text in source.texts(file):
                yield inner, self._errors(inner, text, source)
            if source.damage:
                self.damaged.append(f"{name} is cut short or damaged ({source.damage}). It was read up to there.")

    def _errors(self, name: str, text: IO[str], source: reading.InputFile) -> Iterator[tuple[str, parse.Error]]:
        def passages() -> Iterator[containers.Passage]:
            try:
                yield from containers.passages(text)
            except containers.Malformed as error:
                source.damage = str(error)

        parser = parse.Parser()
        yield from ((stream, error) for stream, error in parser.errors(passages()) if not parse.is_wrapped(error))
        if unread := parser.unread():
            self.note_unread(name, *unread)

    def note_unread(self, name: str, line: int, why: str) -> None:
        self.unread.setdefault(name, f"Line {line} of {name} shows a compiler error that could not be read: {why}.")

    def _files(self) -> Iterator[tuple[str, IO[bytes]]]:
        for name in self.names:
            if name == "-":
                yield "standard input", sys.stdin.buffer
                continue
            root = Path(name)
            if not root.exists():
                raise UsageError(f"No such file or folder: {name}. To read standard input, give -.")
            inside = (path for path in root.rglob("*") if path.is_file() and ".git" not in path.relative_to(root).parts)
            for path in sorted(inside) if root.is_dir() else [root]:
                with reading.opened(path) as file:
                    if path == root or not _OWN_REPORT.match(file.peek(40)):  # it would tell its failures again
                        yield str(path), file
