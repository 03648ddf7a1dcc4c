"""How one program, running under several torch builds at once, is timed in turns.

Each process stops at a new kind of call and says `Ready`. It answers each `Turn` with `Took`, until it hears `GoOn`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compilecheck.protocol.messages import Message
from compilecheck.protocol.probes import Probe

SOCKET = "turns"


@dataclass(frozen=True)
class TakeTurns(Probe):
    """Compare no values, and repeat each kind of call when the controller says so."""

    backward: bool  # the program differentiates its compiled calls
    calls: int | None  # the program is ended after this many
    folder: str  # has the controller's socket


@dataclass(frozen=True)
class Digest(Message):
    """A few weighted sums of a tensor. Two digests are about as far apart as their tensors, relative to size."""

    form: str  # the dtype, the shape, and how many values are not finite
    sums: Sequence[float]
    rounding: float  # the relative error that its precision explains


@dataclass(frozen=True)
class CallResults(Message):
    inputs: Mapping[str, Digest | str]  # the arguments, and the state that the call can reach
    compiled: Mapping[str, Digest]  # the outputs, the state afterwards and the gradients
    float64: Mapping[str, Digest]  # the same from eager mode; empty if it does not run so
    is_random: bool


@dataclass(frozen=True)
class CallKind(Message):
    function: str
    inputs: str
    backward: bool


@dataclass(frozen=True)
class Ready(Message):
    kind: CallKind
    results: CallResults
    peak_bytes: int | None


@dataclass(frozen=True)
class Turn(Message):
    calls: int


@dataclass(frozen=True)
class Took(Message):
    seconds: float | None  # for one call; None if it compiled again


@dataclass(frozen=True)
class GoOn(Message):
    pass
