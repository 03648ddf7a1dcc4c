"""What a process says about which compiled code it has compared, and at which level."""

from dataclasses import dataclass
from typing import Literal

from compilecheck.protocol.events import Event

# Inductor's code against its ATen graph, a backend's result against Dynamo's graph, and a whole call against Python.
Level = Literal["kernels", "graph", "call"]
LEVELS: tuple[Level, ...] = ("kernels", "graph", "call")


@dataclass(frozen=True)
class ComparedAt(Event):
    level: Level


@dataclass(frozen=True)
class CodeRan(Event):
    """A compiled graph or package has run. `code` tells it from the others."""

    code: str
    function: str
    is_cached: bool = False  # it came from a cache or a file


@dataclass(frozen=True)
class CodeCompared(Event):
    code: str


@dataclass(frozen=True)
class SkippedShapes(Event):
    """How many new shapes were left out, because others with the same remainders and magnitudes had been compared."""

    keep = "latest"
    count: int
