"""The last event of a process: how its work ended."""

from dataclasses import dataclass
from typing import Literal

from compilecheck.protocol.events import Direction, Event
from compilecheck.protocol.messages import Message


@dataclass(frozen=True)
class UserLine(Message):
    path: str
    line: int
    function: str
    source: str


@dataclass(frozen=True, kw_only=True)
class Outcome(Event):
    caller: UserLine | None = None  # the innermost line of the user's that was running
    test: str = ""  # the one that pytest was running


@dataclass(frozen=True)
class Finished(Outcome):
    """The program ran to its end."""


@dataclass(frozen=True)
class CommandFailed(Outcome):
    code: int


@dataclass(frozen=True)
class Raised(Outcome):
    traceback: str


@dataclass(frozen=True)
class ScriptError(Raised):
    """The program raised outside any compiled call."""


@dataclass(frozen=True)
class CompiledError(Raised):
    """A compiled call raised, and its eager run did not."""

    direction: Direction | None = None


@dataclass(frozen=True)
class UnreplayedError(CompiledError):
    """Compiling or a compiled call raised where no eager run could be tried, so the whole program has to be."""

    stage: str | None = None  # one that the stack cannot show


@dataclass(frozen=True)
class MissingError(Raised):
    """The eager run of a call raised, and the compiled call did not."""


@dataclass(frozen=True)
class Unsupported(Raised):
    """This torch lacks something that a hook needs."""


@dataclass(frozen=True)
class BrokenInstall(Raised):
    """torch or its compiler does not import."""


@dataclass(frozen=True)
class Fault(Raised):
    """A bug in compilecheck."""


@dataclass(frozen=True)
class Discrepancy(Message):
    part: Literal["output", "state", "gradient"]
    nature: str  # structure, dtype, shape or values
    detail: str


@dataclass(frozen=True)
class Mismatch(Outcome):
    discrepancy: Discrepancy
    function: str


@dataclass(frozen=True)
class WrongInEager(Outcome):
    """Eager differs from a scenario's own reference too."""

    discrepancy: Discrepancy


@dataclass(frozen=True)
class Overflow(Outcome):
    """A kernel wrote outside its buffer."""

    detail: str
    direction: Direction


@dataclass(frozen=True)
class BadKernel(Outcome):
    """A simulated kernel left the bounds of a buffer, or failed an assertion."""

    fault: str
    detail: str
    kernel: str
    buffer: str
    line: UserLine | None  # in the kernel, or the one that Inductor generated it for
    generated: bool
    direction: Direction


@dataclass(frozen=True)
class Unfaithful(Outcome):
    """A GPU profile cannot show what a real GPU would do with this program."""

    reason: str


@dataclass(frozen=True)
class LaunchedKernel(Event):
    """One of the program's own Triton kernels that the simulator ran."""

    definition: UserLine
    direction: Direction
