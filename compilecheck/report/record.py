"""What all the records of a report are made of."""

import re
from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel, ConfigDict

from compilecheck import privacy

_STEERING = re.compile(r"[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]|#(?=#(?:vso)?\[)")
_Saved = TypeVar("_Saved", bound="Record")


class Record(BaseModel):
    # Fields that a later release adds survive a round trip through this one.
    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True, defer_build=True)

    def savable(self: _Saved, also: Callable[[str], str] = str) -> _Saved:
        """A copy without secrets, in which `also` has been applied to all text."""
        return self.model_validate(privacy.savable_data(self.model_dump(), also))

    def as_json(self, indent: int | None = None, exclude_none: bool = False) -> str:
        """What goes into a file."""
        data = self.model_dump(exclude_none=exclude_none)
        clean = self if privacy.savable_data(data) == data else self.savable()
        return escaped_json(clean.model_dump_json(indent=indent, exclude_none=exclude_none))


class Line(Record):
    file: str
    line: int
    source: str = ""


def escaped_json(text: str) -> str:
    """The same JSON, in which nothing steers a terminal or a CI runner."""
    return _STEERING.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
