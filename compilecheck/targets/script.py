"""A plain script. Its parameters are the constants in its source, which is rewritten for each point."""

from collections.abc import Mapping
from dataclasses import dataclass

from compilecheck.authoring import Value
from compilecheck.protocol.answers import Parameter
from compilecheck.protocol.programs import Program, ScriptRun
from compilecheck.targets.slots import Slot, with_values
from compilecheck.targets.target import Point, SourceFile

_MOST_SEARCHED = 12


@dataclass(frozen=True, eq=False, kw_only=True)
class Script(SourceFile):
    slots: Mapping[str, Slot]

    how_to_add_a_size = "Put a size in a variable, such as n = 64."

    def text_at(self, point: Point) -> str:
        return with_values(self.text, self.slots, point)

    def program(self, point: Point) -> Program:
        return ScriptRun(self.source(point))

    @property
    def main_sizes(self) -> list[str]:
        return self.sizes[:_MOST_SEARCHED]


def parameter_for(value: Value) -> Parameter:
    """A whole number may be a size, and gets a range around its value."""
    if type(value) is not int or value < 0:
        return Parameter(value)
    return Parameter(value, range=(min(value, 1), 512 if value <= 8 else max(2 * value, 128)))
