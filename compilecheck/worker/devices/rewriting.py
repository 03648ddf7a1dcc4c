"""Rewrites the user's own files as Python loads them, so that what they say of CUDA applies to CPU tensors.

It imports no torch, since a command's first files are loaded before torch is.
"""

import ast
import importlib.machinery
import importlib.util
import os
import sys
import types
from typing import Any

from compilecheck.frames import is_library
from compilecheck.targets import cuda


class _Loader(importlib.machinery.SourceFileLoader):
    def _rewritten(self) -> types.CodeType:
        tree = cuda.redirect(ast.parse(self.get_data(self.path), self.path))
        return compile(tree, self.path, "exec", dont_inherit=True)

    def get_code(self, fullname: str) -> types.CodeType:  # never cached: the bytecode is not the file's
        if fullname != "__main__":
            return self._rewritten()
        # A script has no spec, and multiprocessing goes by that to find its file.
        return compile("__spec__ = None; exec(__loader__.as_script())", __file__, "exec")

    def as_script(self) -> types.CodeType:
        folder = os.path.dirname(os.path.realpath(self.path))
        sys.path[:] = [folder if entry == self.path else entry for entry in sys.path]
        return self._rewritten()


class Finder(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> Any:
        spec = super().find_spec(fullname, path, target)
        if not spec or type(spec.loader) is not importlib.machinery.SourceFileLoader or not spec.origin:
            return None
        if is_library(spec.origin) or fullname.startswith("compilecheck"):
            return None
        spec.loader = _Loader(fullname, spec.origin)
        return spec


class _Script:
    """Python asks the path hooks whether its script is an archive. If one says so, it imports `__main__` from it."""

    def __init__(self, path: str) -> None:
        is_main = bool(sys.argv) and os.path.abspath(path) == os.path.abspath(sys.argv[0])
        if not (is_main and path.endswith(".py") and os.path.isfile(path)) or is_library(path):
            raise ImportError
        self._path = path

    def find_spec(self, name: str, target: Any = None) -> Any:
        if name != "__main__":
            return None
        return importlib.util.spec_from_file_location(name, self._path, loader=_Loader(name, self._path))


def of_imports() -> None:
    if Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), Finder)


def of_a_new_process() -> None:
    of_imports()
    sys.path_hooks.insert(0, _Script)
