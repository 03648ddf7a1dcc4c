"""A recorded call, or a reproducer: a script that compilecheck wrote, and that needs only torch."""

import ast
from dataclasses import dataclass

from compilecheck import folders
from compilecheck.targets.script import Script, parameter_for
from compilecheck.targets.slots import slots

NAME = "repro.py"


@dataclass(frozen=True, eq=False, kw_only=True)
class Recording(Script):
    writes_files: bool  # true of what is left of the user's own source

    @property
    def written_folders(self) -> list[str]:
        return super().written_folders if self.writes_files else []


def of_text(text: str, on_gpu: bool, writes_files: bool) -> Recording:
    """It lies in an empty folder, so that it cannot lean on the program's neighbours."""
    found = slots(ast.parse(text))
    params = {name: parameter_for(slot.value) for name, slot in found.items()}
    path = folders.cache() / "reduction" / NAME
    return Recording(
        name=NAME, names_cuda=on_gpu, path=path, text=text, slots=found, params=params, writes_files=writes_files
    )
