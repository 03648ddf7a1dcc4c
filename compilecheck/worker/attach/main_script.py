"""Has a new Python process run its script as the trial means it, which may not be as the file has it.

A launcher such as Lightning's starts the target's own file again for each further rank. That file lacks the values
of the trial's parameters, and its CUDA may have to be redirected.
"""

import ast
import importlib.machinery
import importlib.util
import linecache
import os
import sys
import types
from pathlib import Path
from typing import Any

from compilecheck.frames import is_library
from compilecheck.protocol import messages
from compilecheck.protocol.programs import Source
from compilecheck.targets import cuda
from compilecheck.worker.devices import rewriting
from compilecheck.worker.programs.script import EDITED_FILE


class _Script(importlib.machinery.SourceFileLoader):
    def __init__(self, path: str, text: str, redirects_cuda: bool) -> None:
        super().__init__("__main__", path)
        self._text, self._redirects_cuda = text, redirects_cuda

    def find_spec(self, name: str, target: Any = None) -> Any:
        return importlib.util.spec_from_file_location(name, self.path, loader=self) if name == "__main__" else None

    def get_code(self, fullname: str) -> types.CodeType:
        # A script has no spec, and multiprocessing goes by that to find its file.
        return compile("__spec__ = None; exec(__loader__.as_script())", __file__, "exec")

    def as_script(self) -> types.CodeType:
        folder = os.path.dirname(os.path.realpath(self.path))
        sys.path[:] = [folder if entry == self.path else entry for entry in sys.path]
        linecache.cache[self.path] = (len(self._text), None, self._text.splitlines(keepends=True), self.path)
        tree = ast.parse(self._text, self.path)
        return compile(cuda.redirect(tree) if self._redirects_cuda else tree, self.path, "exec", dont_inherit=True)


def prepare(folder: str) -> None:
    redirects_cuda, edited = Path(folder, "redirects-cuda").exists(), Path(folder, EDITED_FILE)
    source = messages.decode(edited.read_bytes(), Source) if edited.exists() else None

    def finder_for(path: str) -> _Script:
        """Python asks the path hooks whether its script is an archive, and if so imports `__main__` from it."""
        if sys.argv and os.path.abspath(path) == os.path.abspath(sys.argv[0]):
            if source and os.path.realpath(path) == os.path.realpath(source.path):
                return _Script(path, source.text, redirects_cuda)
            if redirects_cuda and path.endswith(".py") and os.path.isfile(path) and not is_library(path):
                return _Script(path, importlib.util.decode_source(Path(path).read_bytes()), redirects_cuda)
        raise ImportError

    if redirects_cuda:
        rewriting.of_imports()
    sys.path_hooks.insert(0, finder_for)
