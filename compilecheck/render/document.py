"""A few kinds of block, which each format knows how to write. All their text is plain text."""

import re
from dataclasses import dataclass, field

from compilecheck import privacy

_CONTROL = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]"
    r"|[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]"  # these make text read in another order than it has
)
_COMMAND = re.compile(r"^[^\S\n]*:(?=:)|(?<=#)#(?=(?:vso)?\[)", re.MULTILINE)


def printable(text: str) -> str:
    """Without secrets, and without the control characters that would steer a terminal or break XML."""
    return privacy.savable(_CONTROL.sub("", text))


def inert(output: str, markup: bool = False) -> str:
    """A CI runner obeys a line that starts with `::`, or holds `##[`. Apply this last, to lines as they are printed."""

    def escaped(found: re.Match[str]) -> str:
        sign = found[0][-1]
        return found[0][:-1] + (f"&#{ord(sign)};" if markup else f"\\{sign}")

    return _COMMAND.sub(escaped, output)


@dataclass
class Text:
    text: str
    style: str = ""  # heading | answer | dim | warning | pass | invalid | inconclusive | failure0, failure1, ...


@dataclass
class Table:
    header: list[str]  # empty for a list of labelled facts
    rows: list[list[Text]] = field(default_factory=list)


@dataclass
class Code:
    text: str
    language: str = ""
    folded_as: str | None = None  # a title; the terminal leaves such blocks out


@dataclass
class Labelled:
    """A few lines with one word beside the first, as a terminal shows a verdict."""

    label: str
    lines: list[str]
    style: str = ""
    is_command: bool = False  # never wrapped, so that it can be pasted


Block = Text | Table | Code | Labelled


def facts(*pairs: tuple[str, str | None]) -> Table:
    return Table([], [[Text(label, "dim"), Text(value)] for label, value in pairs if value])
