"""A few kinds of block, which each format knows how to write. All their text is plain text."""

import re
from dataclasses import dataclass, field

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Without the control characters that would steer a terminal or break XML."""
    return _CONTROL.sub("", text)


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


Block = Text | Table | Code


def facts(*pairs: tuple[str, str | None]) -> Table:
    return Table([], [[Text(label, "dim"), Text(value)] for label, value in pairs if value])
