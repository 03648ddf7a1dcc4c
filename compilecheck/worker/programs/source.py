"""Runs the text of a Python file as a module."""

import ast
import linecache
import os
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from compilecheck.protocol.events import Loaded
from compilecheck.protocol.programs import Source
from compilecheck.worker import channel


@dataclass(frozen=True)
class Loader:
    unpack_in: str | None = None  # set on a machine that may lack the file's folder
    rewrite: Callable[[ast.Module], ast.Module] = lambda tree: tree

    def path_of(self, source: Source) -> str:
        return os.path.join(self.unpack_in, os.path.basename(source.path)) if self.unpack_in else source.path

    def unpack(self, source: Source) -> str:
        """Makes the file's neighbours importable, and returns its path."""
        path = self.path_of(source)
        if self.unpack_in:
            for relative, text in source.neighbours.items():
                neighbour = Path(path).parent / relative
                neighbour.parent.mkdir(parents=True, exist_ok=True)
                neighbour.write_text(text, encoding="utf-8")
        sys.path[:0] = dict.fromkeys(map(os.path.dirname, (path, source.path)))
        sys.argv = [path, *source.args]
        return path

    def execute(self, source: Source, name: str) -> types.ModuleType:
        path = self.unpack(source)
        channel.send(Loaded(path))
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = path
        # The text may differ from the file's. Triton and tracebacks must read the text that runs.
        linecache.cache[path] = (len(source.text), None, source.text.splitlines(keepends=True), path)
        exec(compile(self.rewrite(ast.parse(source.text, path)), path, "exec", dont_inherit=True), vars(module))
        return module
