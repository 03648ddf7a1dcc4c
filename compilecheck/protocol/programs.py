"""How a worker starts each kind of target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compilecheck.authoring import Value
from compilecheck.protocol.messages import Message


@dataclass(frozen=True)
class Source(Message):
    """A Python file. Its text may differ from what is on disk, where a parameter was changed."""

    path: str
    text: str
    neighbours: Mapping[str, str]  # the local modules that it imports, for a machine that lacks them
    args: Sequence[str] = ()


@dataclass(frozen=True)
class ScriptRun(Message):
    source: Source


@dataclass(frozen=True)
class ScenarioRun(Message):
    source: Source
    function: str
    params: Mapping[str, Value]


@dataclass(frozen=True)
class NotebookRun(Message):
    source: Source
    cells: Sequence[str]
    may_raise: Sequence[int] = ()  # the numbers of the cells whose errors do not end the run


@dataclass(frozen=True)
class CommandRun(Message):
    words: Sequence[str]
    folder: str | None = None
    first_on_path: str | None = None  # the folder of an interpreter that the user chose


Program = NotebookRun | CommandRun | ScriptRun | ScenarioRun
