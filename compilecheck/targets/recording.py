"""A recorded call, or a reproducer: a script that compilecheck wrote, and that needs only torch."""

import ast
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from compilecheck import folders
from compilecheck.protocol.answers import Parameter
from compilecheck.targets.script import Script, parameter_for
from compilecheck.targets.slots import Slot, shapes, slots
from compilecheck.targets.values import constant

NAME = "repro.py"
_MOST_ELEMENTS = 1 << 24


@dataclass(frozen=True, eq=False, kw_only=True)
class Recording(Script):
    writes_files: bool  # true of what is left of the user's own source

    @property
    def is_the_users(self) -> bool:
        return self.writes_files


def _affordable(name: str, table: Mapping[str, Slot], tree: ast.Module) -> Parameter:
    """A size is searched only as far as no tensor grows beyond a few million elements, or twice what it has."""
    slot = table[name]
    parameter = parameter_for(slot.value)
    if not (parameter.range and slot.value):
        return parameter
    low, high = parameter.range
    for _, shape in shapes(tree):
        axes = sum(node in slot.places or getattr(node, "id", None) == name for node in shape)
        values = (table[node.id].value if getattr(node, "id", None) in table else constant(node) for node in shape)  # type: ignore[attr-defined]
        elements = math.prod(value for value in values if type(value) is int and value > 0)
        if axes:
            high = min(high, int(int(slot.value) * max(2, _MOST_ELEMENTS / elements) ** (1 / axes)))
    return replace(parameter, range=(low, high))


def of_text(text: str, on_gpu: bool, writes_files: bool) -> Recording:
    """It lies in an empty folder, so that it cannot lean on the program's neighbours."""
    tree = ast.parse(text)
    found = slots(tree)
    params = {name: _affordable(name, found, tree) for name in found}
    path = folders.cache() / "reduction" / NAME
    return Recording(
        name=NAME, names_cuda=on_gpu, path=path, text=text, slots=found, params=params, writes_files=writes_files
    )
