"""Rewrites the user's own files as Python loads them, so that what they say of CUDA applies to CPU tensors.

It imports no torch, since a command's first files are loaded before torch is.
"""

import ast
import importlib.machinery
import sys
import types
from typing import Any

from compilecheck.frames import is_library
from compilecheck.targets import cuda


class _Loader(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> types.CodeType:  # never cached: the bytecode is not the file's
        tree = cuda.redirect(ast.parse(self.get_data(self.path), self.path))
        return compile(tree, self.path, "exec", dont_inherit=True)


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


def of_imports() -> None:
    if Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), Finder)
