"""A Jupyter notebook. For its parameters and imports it is read as one script, with the magics left out."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compilecheck.errors import UsageError
from compilecheck.protocol.programs import NotebookRun, Program
from compilecheck.targets.script import Script
from compilecheck.targets.target import Point

_BYTES = 256 << 20  # its outputs may hold many pictures
_MAGIC = re.compile(r"^(\s*)(?:[\w, ]+= *)?[%!].*")
_PYTHON_CELL_MAGICS = ("%%time", "%%capture", "%%prun")


@dataclass(frozen=True, eq=False, kw_only=True)
class Notebook(Script):
    cells: Sequence[str]

    def program(self, point: Point) -> Program:
        # The script has a line for each line of a cell, and an edit keeps it so.
        edits = zip(self.text.split("\n"), self.text_at(point).split("\n"))
        cells = [
            "\n".join(line if old == new else new for line, (old, new) in zip(cell.split("\n"), edits))
            for cell in self.cells
        ]
        return NotebookRun(self.source(point), cells)


def code_cells(path: Path) -> list[str]:
    try:
        if path.stat().st_size > _BYTES:
            raise UsageError(f"{path} is larger than {_BYTES >> 20} MiB. Clear its outputs, and save it again.")
        cells = json.loads(path.read_bytes())["cells"]
        return ["".join(cell["source"]).replace("\r\n", "\n") for cell in cells if cell["cell_type"] == "code"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} is no notebook of format 4 ({error}). Open it in Jupyter, and save it.") from None


def as_script(cells: Sequence[str]) -> str:
    return "\n".join(map(_as_python, cells))


def _as_python(cell: str) -> str:
    if not cell.lstrip().startswith("%%") or cell.lstrip().startswith(_PYTHON_CELL_MAGICS):
        for text in (cell, "\n".join(_MAGIC.sub(r"\1pass", line) for line in cell.split("\n"))):
            try:
                ast.parse(text)
            except (SyntaxError, ValueError):
                continue
            return text
    return "\n" * cell.count("\n")
