"""The experiments that show whose fault a failure is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from compilecheck.protocol.events import Event
from compilecheck.protocol.outcomes import UserLine
from compilecheck.protocol.probes import Probe

UNUSED_IN_GRAPH = "not have been used in the graph"  # in autograd's error for a gradient that no pass reaches


@dataclass(frozen=True)
class FindFault(Probe):
    """Note the program's choices, and try whether a branch of its own explains a difference."""

    undone: Sequence[str] = ()  # the names of the choices that are to have no effect


@dataclass(frozen=True)
class Chose(Event):
    """The program, or a library that it uses, has changed a setting of torch's or entered a mode."""

    name: str
    shown: str
    line: UserLine | None = None


@dataclass(frozen=True)
class Blame(Event):
    """What an experiment has shown."""

    keep = "latest"
    fault: Literal["torch", "program", "cache"] | None
    cause: str | None = None  # what was seen, and what to change
    line: UserLine | None = None  # where the failure arises, which may be in a library
    chosen_at: UserLine | None = None  # where the program makes the choice that the failure needs


@dataclass(frozen=True)
class OutsideAutograd(Event):
    """The program asks for the gradient of a result from which other results come in eager mode only."""

    keep = "latest"
    cause: str
