"""A Jupyter notebook. For its parameters and imports it is read as one script, with the magics left out."""

import ast
import functools
import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compilecheck.errors import UsageError
from compilecheck.protocol.programs import NotebookRun, Program
from compilecheck.targets.local_imports import has_too_much_code
from compilecheck.targets.script import Script
from compilecheck.targets.target import Point

_BYTES = 256 << 20  # its outputs may hold many pictures
_MAGIC = re.compile(r"^(\s*)(?:[\w, ]+= *)?[%!].*")
_PYTHON_CELL_MAGICS = ("%%time", "%%capture", "%%prun")


@dataclass(frozen=True)
class Cell:
    text: str
    may_raise: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Notebook(Script):
    cells: Sequence[Cell]

    @functools.cached_property
    def digest(self) -> str:
        """The script leaves out the magics and the tags."""
        return hashlib.sha256(ascii([self.cells, sorted(self.neighbours.items())]).encode()).hexdigest()

    def program(self, point: Point) -> Program:
        # The script has a line for each line of a cell, and an edit keeps it so.
        edits = zip(self.text.split("\n"), self.text_at(point).split("\n"))
        cells = [
            "\n".join(line if old == new else new for line, (old, new) in zip(cell.text.split("\n"), edits))
            for cell in self.cells
        ]
        may_raise = [number for number, cell in enumerate(self.cells, 1) if cell.may_raise]
        return NotebookRun(self.source(point), cells, may_raise)


def code_cells(path: Path) -> list[Cell]:
    try:
        if path.stat().st_size > _BYTES:
            raise UsageError(f"{path} is larger than {_BYTES >> 20} MiB. Clear its outputs, and save it again.")
        cells = [_cell(cell) for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path} is no notebook of format 4 ({error}). Open it in Jupyter, and save it.") from None
    if has_too_much_code("\n".join(cell.text for cell in cells)):
        raise UsageError(f"{path} has too much code to be searched for parameters. Move its data into a file.")
    return cells


def _cell(saved: dict[str, Any]) -> Cell:
    """The tags are those that Jupyter obeys when it runs a whole notebook."""
    tags = saved.get("metadata", {}).get("tags", [])
    text = "" if "skip-execution" in tags else "".join(saved["source"]).replace("\r\n", "\n")
    return Cell(text, "raises-exception" in tags)


def as_script(cells: Sequence[Cell]) -> str:
    return "\n".join(_as_python(cell.text) for cell in cells)


def _as_python(cell: str) -> str:
    if not cell.lstrip().startswith("%%") or cell.lstrip().startswith(_PYTHON_CELL_MAGICS):
        for text in (cell, "\n".join(_MAGIC.sub(r"\1pass", line) for line in cell.split("\n"))):
            try:
                ast.parse(text)
            except (SyntaxError, ValueError):
                continue
            return text
    return "\n" * cell.count("\n")
