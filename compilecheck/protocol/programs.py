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


Program = ScriptRun | ScenarioRun
