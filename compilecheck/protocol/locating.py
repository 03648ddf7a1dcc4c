"""The search for a failure's culprit, which the rerun of a failing trial carries out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from compilecheck.protocol.events import CompiledWith, Direction, Event
from compilecheck.protocol.messages import Message
from compilecheck.protocol.outcomes import Outcome, UserLine
from compilecheck.protocol.probes import CapturedGraph, Probe


@dataclass(frozen=True)
class Origin(Message):
    """Where in the user's model a node of a graph comes from."""

    module: str | None = None
    module_class: str | None = None
    line: UserLine | None = None


@dataclass(frozen=True)
class Culprit(Message):
    operators: Sequence[str]  # the smallest group that fails, in the order of the graph
    essential: Sequence[str]  # those of them that stay the same from one model to the next
    origin: Origin
    symptom: str  # for a wrong result, what is wrong with the group's own: values, dtype, shape or structure
    alone: bool  # it is one operator, which was seen to fail by itself
    dtype: str  # of its first input
    among: Sequence[str] = ()  # the operators that were suspected with it, by which it is recognised
    kernel: str | None = None
    stage: str | None = None  # the first backend that shows it, if that comes before Inductor
    in_place: bool = False  # it is wrong inside its graph, but no part of that graph was seen to fail by itself
    is_torchs: bool = False  # the operators are torch's own, and so is the backend that gets them wrong
    other_lines: Sequence[UserLine] = ()  # of a group that needs more than the line of its origin


@dataclass(frozen=True)
class Locate(Probe):
    """What the first attempt has learnt about where to look."""

    # With "strides", the program raises later, in its own code, because of the layout of this call's result.
    expect: Literal["mismatch", "compile error", "run-time error", "crash", "strides"]
    first_call: int
    last_call: int
    seconds: float
    known: Sequence[Culprit] = ()  # these need no second proof
    may_move: bool = False  # any compared call may be the one, as in a program that goes by the clock
    record_in: str | None = None  # a private folder for the values of a recording, if one is wanted
    trait: str | None = None  # what is wrong with a mismatched result whose values are right, such as its aliasing


@dataclass(frozen=True)
class Locating(Event):
    """The attempt has this outcome, whatever becomes of the process from now on."""

    outcome: Outcome


@dataclass(frozen=True)
class Drift(Message):
    module: str
    direction: Direction
    error: float


@dataclass(frozen=True)
class Located(Event):
    keep = "latest"
    call: int | None
    culprit: Culprit | None = None
    note: str | None = None  # why there is no culprit
    layers: Sequence[Drift] = ()


@dataclass(frozen=True)
class RecordedPart(Message):
    """The failing part of a graph. Each saved input is the file NAME.pt in `folder`."""

    graph: CapturedGraph
    backward: bool  # it fails only when it is differentiated
    folder: str
    saved: Sequence[str]


@dataclass(frozen=True)
class Recorded(Event):
    keep = "latest"
    parts: Sequence[RecordedPart]  # alternatives, the most readable first
    settings: Sequence[str]  # lines of Python that make the program's global settings
    compiled_with: CompiledWith | None = None  # the controller fills this in
