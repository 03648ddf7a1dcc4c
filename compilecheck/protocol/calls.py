"""What a process says about the compiled call that went wrong."""

from dataclasses import dataclass
from typing import Literal

from compilecheck.protocol.coverage import Level
from compilecheck.protocol.events import Direction, Event
from compilecheck.protocol.outcomes import Raised

GraphSource = Literal["new", "cached", "reused", "packaged", "none"]


@dataclass(frozen=True)
class WrongCall(Event):
    """Sent just before the outcome that it explains."""

    keep = "latest"
    number: int  # among all compiled calls of the process, from 1
    direction: Direction
    right_before: int  # how many calls, or backward passes through a call, were compared and right
    graph: GraphSource
    sizes_were_right: bool  # in an earlier call of the same function
    level: Level | None = None  # for a wrong result, the lowest at which it shows


@dataclass(frozen=True)
class LaidOut(Event):
    """A result has other strides than in eager. That is a failure once the program trips over it."""

    function: str
    detail: str
    call: int  # the function's first with these strides


@dataclass(frozen=True)
class EagerBackwardError(Raised):
    """The eager replay of a backward pass raised, and the compiled pass did not."""


@dataclass(frozen=True)
class OtherError(Raised):
    """A call raised in both modes, but `except` for eager's error does not catch the compiled one."""

    function: str
    eager: str
    compiled: str
