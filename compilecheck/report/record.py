"""What all the records of a report are made of."""

import contextlib
import re
from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel, ConfigDict

from compilecheck import privacy
from compilecheck.frames import Frame
from compilecheck.protocol.outcomes import UserLine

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
        with contextlib.suppress(ValueError):  # text that UTF-8 cannot hold
            text = self.model_dump_json(indent=indent, exclude_none=exclude_none)
            # Without escapes, a secret looks the same in the JSON as in its string, so one search finds any.
            if "\\" not in text and privacy.hide(text) == text:
                return escaped_json(text)
        return escaped_json(self.savable().model_dump_json(indent=indent, exclude_none=exclude_none))


class Line(Record):
    file: str
    line: int
    source: str = ""

    @staticmethod
    def of(place: Frame | UserLine | None) -> "Line | None":
        return Line(file=place.path, line=place.line, source=place.source) if place else None


def escaped_json(text: str) -> str:
    """The same JSON, in which nothing steers a terminal or a CI runner."""
    if text.isascii() and "\x7f" not in text and "##" not in text:  # nearly always, and far quicker to see
        return text
    return _STEERING.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
