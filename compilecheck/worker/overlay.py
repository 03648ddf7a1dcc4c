"""Makes this process read an overlay's files in place of torch's own. Nothing is written, not even bytecode.

A module keeps the path of the installed file, because Dynamo decides by path which frames it traces.
"""

import builtins
import importlib.machinery
import importlib.util
import io
import json
import linecache
import os
import sys
from pathlib import Path
from types import CodeType
from typing import Any

from compilecheck.protocol.transplants import MANIFEST, OVERLAY_VARIABLE


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, installed: Path, source: Path) -> None:
        super().__init__(name, str(installed))
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        text = self._source.read_text(encoding="utf-8")
        show_as(self.path, io.StringIO(text).readlines())
        return compile(text, self.path, "exec", dont_inherit=True)


class _Finder:
    def __init__(self, folder: Path, root: Path) -> None:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        self._own, self._root = folder / "torch", root
        self._spare: str | None = manifest["spare"]
        self._packages: dict[str, str] = manifest["packages"]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name in self._packages:
            return importlib.machinery.PathFinder.find_spec(name, [self._packages[name]])
        package, *parts = name.split(".")
        if package != "torch":
            return None
        if spec := self._spec(name, parts, self._own):
            return spec
        if self._spare and parts and not importlib.machinery.PathFinder.find_spec(name, path):
            return self._spec(name, parts, Path(self._spare))
        return None

    def _spec(self, name: str, parts: list[str], folder: Path) -> importlib.machinery.ModuleSpec | None:
        for file in (Path(*parts, "__init__.py"), Path("/".join(parts) + ".py") if parts else None):
            if file and (folder / file).is_file():
                loader = _Loader(name, self._root / file, folder / file)
                return importlib.util.spec_from_file_location(name, loader.path, loader=loader)
        return None


def install(folder: str) -> None:
    """For the modules that are not imported yet, here and in each Python that this one starts."""
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:  # a launcher, which has no torch
        return
    root = Path(spec.origin).parent
    os.environ[OVERLAY_VARIABLE] = folder
    sys.meta_path.insert(_behind_other_hooks(), _Finder(Path(folder), root))
    _replace_templates(Path(folder, "torch"), root)


def install_if_asked() -> None:
    if folder := os.environ.get(OVERLAY_VARIABLE):
        install(folder)


def show_as(path: str, lines: list[str]) -> None:
    """For tracebacks and `inspect`. An entry with no time is never read again from the disk."""
    linecache.cache[path] = (0, None, lines, path)


def _behind_other_hooks() -> int:
    """A hook that waits for torch's import must still be asked first."""
    return sys.meta_path.index(importlib.machinery.PathFinder)


def _replace_templates(own: Path, root: Path) -> None:
    templates = {str(root / file.relative_to(own)): file for file in own.rglob("*.jinja")}
    real_open = builtins.open

    def open_template(file: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, str | Path):
            file = templates.get(os.path.abspath(file), file)
        return real_open(file, *args, **kwargs)

    if templates:
        builtins.open = io.open = open_template
