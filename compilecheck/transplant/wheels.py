"""The files of two installed torch builds, read as they are needed."""

import filecmp
import functools
import importlib.metadata
import re
from collections.abc import Iterable
from pathlib import Path

from compilecheck.transplant import definitions
from compilecheck.transplant.definitions import NEWER, OLDER, Changed

_KERNEL_HEADERS = "include/torch/csrc/inductor"
_INCLUDE = re.compile(r"^\s*#\s*include\s*<((?:torch|ATen|c10)/[^>]+)>", re.MULTILINE)
_LOADS_TEMPLATE = re.compile(r'load_\w*template\(\s*"(\w+)"')
_OTHER_PROCESSORS = re.compile(r"/(sve|vsx|zarch)/")
# torch finds its own compiled libraries by path, so no import can be pointed at others.
_PART_OF_TORCH = {"torch", "torchgen", "functorch", "nvidia"}


class Wheels:
    def __init__(self, older: Path, newer: Path) -> None:
        """Each is the folder of a `torch` package."""
        self.roots = older, newer
        self._texts: dict[tuple[int, str], str | None] = {}
        self._lines: dict[tuple[int, str], list[str]] = {}
        self._changes: dict[str, list[Changed]] = {}

    def text(self, side: int, file: str) -> str | None:
        if (side, file) not in self._texts:
            path = self.roots[side] / file
            self._texts[side, file] = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None
        return self._texts[side, file]

    def lines(self, side: int, file: str) -> list[str]:
        if (side, file) not in self._lines:
            self._lines[side, file] = definitions.lines_of(self.text(side, file) or "")
        return self._lines[side, file]

    def changes_in(self, file: str) -> list[Changed]:
        """A module that only one build has gives none: an overlay lends it to the other as a whole."""
        if file not in self._changes:
            older, newer = self.text(OLDER, file), self.text(NEWER, file)
            if older == newer:
                self._changes[file] = []
            elif not file.endswith(".py"):
                self._changes[file] = [definitions.of_whole_file(file, older, newer)]
            else:
                self._changes[file] = definitions.of_module(file, older, newer) if older and newer else []
        return self._changes[file]

    @property
    def changes_read(self) -> list[Changed]:
        return [change for changes in self._changes.values() for change in changes]

    def module_file(self, side: int, parts: Iterable[str]) -> str | None:
        """For the parts of a module's name that follow `torch`."""
        stem = "/".join(parts)
        files = (f"{stem}/__init__.py".lstrip("/"), f"{stem}.py")
        return next((file for file in files if (self.roots[side] / file).is_file()), None)

    def matching(self, pattern: str) -> list[str]:
        return sorted({str(path.relative_to(root)) for root in self.roots for path in root.glob(pattern)})

    @functools.cached_property
    def templates(self) -> list[str]:
        return self.matching("_inductor/**/*.jinja")

    def templates_loaded_by(self, source: str) -> list[str]:
        names = set(_LOADS_TEMPLATE.findall(source))
        return [file for file in self.templates if Path(file).name.partition(".")[0] in names] if names else []

    def has_read(self, file: str) -> bool:
        return file in self._changes

    def includes(self, side: int, header: str) -> list[str]:
        return [f"include/{name}" for name in _INCLUDE.findall(self.text(side, header) or "")]

    def headers_of(self, code: str) -> list[str]:
        """Those that a CPU kernel includes, directly or not, with those that some generated code names."""
        found = [f"{_KERNEL_HEADERS}/cpp_prefix.h", *(f"include/{name}" for name in _INCLUDE.findall(code))]
        found = list(dict.fromkeys(found))
        for header in found:  # which grows meanwhile
            named = dict.fromkeys([*self.includes(OLDER, header), *self.includes(NEWER, header)])
            found += [each for each in named if each not in found and not _OTHER_PROCESSORS.search(each)]
        return found

    def differing_sources(self, donor: int) -> list[str]:
        """Each Python file, template and kernel header of the donor that the other build lacks, or has otherwise."""
        theirs, ours = self.roots[donor], self.roots[1 - donor]
        files = [*self.matching("**/*.py"), *self.templates, *self.headers_of("")]
        return [
            file
            for file in files
            if file != "version.py" and (theirs / file).is_file()
            if not ((ours / file).is_file() and filecmp.cmp(theirs / file, ours / file, shallow=False))
        ]

    @functools.cached_property
    def packages(self) -> dict[str, tuple[str, str]]:
        """The other packages that both builds have in different versions, by the name that imports them."""
        older, newer = (_versions(root.parent) for root in self.roots)
        return {
            name: (older[name], newer[name]) for name in sorted(older) if newer.get(name, older[name]) != older[name]
        }


def _versions(site: Path) -> dict[str, str]:
    found = {}
    for distribution in importlib.metadata.distributions(path=[str(site)]):
        for file in distribution.files or ():
            if file.parts[1:] == ("__init__.py",) and file.parts[0] not in _PART_OF_TORCH:
                found[file.parts[0]] = distribution.version
    return found
