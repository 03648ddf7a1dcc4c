"""What a process reports while it runs. Each event is sent at once, so a crash keeps all that came before."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from compilecheck.authoring import Value
from compilecheck.protocol.messages import Message

Direction = Literal["forward", "backward"]
Phase = Literal["script", "eager", "compare", "compiled", "backward"]


@dataclass(frozen=True)
class Event(Message):
    # Which events of one kind an attempt keeps for each process. A long program must not fill the memory.
    keep: ClassVar[Literal["all", "latest", "distinct"]] = "distinct"


@dataclass(frozen=True)
class Joined(Event):
    """The first event of every process."""

    pid: int


@dataclass(frozen=True)
class Started(Event):
    """torch is imported, and the order is read. The timeout counts from here."""

    timeout: float
    memory_limit: int
    timeout_restarts: bool = False
    echo: bool = False
    unwinds: bool = False  # some of the program's writes are real, so it must not be killed in the middle of one
    since: float = 0  # by the monotonic clock


@dataclass(frozen=True)
class Ended(Event):
    """The program has come to its end by itself. The outcome follows."""


@dataclass(frozen=True)
class Ranked(Event):
    """This process is one of several under `torch.distributed`."""

    rank: int


@dataclass(frozen=True)
class RunsOn(Event):
    """What changes the generated code, as the process itself found it."""

    torch: str
    threads: int
    vector_isa: str
    gpu: str | None


@dataclass(frozen=True)
class Loaded(Event):
    """Where the target's file is on the machine that runs it."""

    path: str


@dataclass(frozen=True)
class Activity(Event):
    """Whose code runs from now on, so that a crash or a hang is laid at the right door."""

    keep = "latest"
    phase: Phase = "script"
    stage: str = "runtime"
    direction: Direction = "forward"
    since: float = 0  # by the monotonic clock


@dataclass(frozen=True)
class Tally(Event):
    """The evidence for a pass, so far."""

    keep = "latest"
    calls: int = 0
    compared: int = 0
    compile_only: int = 0  # calls whose values the device cannot give
    graphs: int = 0
    gradients: int = 0  # how often the gradients of a call were compared


@dataclass(frozen=True)
class NotCompared(Event):
    """Something was compiled and ran, but a pass says nothing about it."""

    reason: str


@dataclass(frozen=True)
class EagerRan(Event):
    """How the eager run of the latest call went."""

    keep = "latest"
    raised: bool = False
    on_cpu: bool = False  # under a GPU profile: the call works on deliberate CPU tensors


@dataclass(frozen=True)
class CompiledWith(Event):
    """Those arguments of the latest `torch.compile` that can be written as literals."""

    keep = "latest"
    options: Mapping[str, Value | Mapping[str, Value]]


@dataclass(frozen=True)
class Lowered(Event):
    keep = "all"
    nodes: int


@dataclass(frozen=True)
class BuildingKernel(Event):
    """A GPU profile may build a kernel long after its graph, when no stack shows the direction."""

    keep = "latest"
    direction: Direction | None


@dataclass(frozen=True)
class Warned(Event):
    text: str


@dataclass(frozen=True)
class Doubted(Event):
    """This attempt cannot be a pass."""

    reason: str


@dataclass(frozen=True)
class Inexact(Event):
    """Some compiled result is not eager's to the last bit."""


@dataclass(frozen=True)
class RanBackward(Event):
    """The program differentiated through a compiled call."""


@dataclass(frozen=True)
class Simulated(Event):
    """CUDA code ran on the simulator."""


@dataclass(frozen=True)
class CheckedKernels(Event):
    """The program's own Triton kernels that were built for the card so far, and their accesses that were checked."""

    keep = "latest"
    built: int
    accesses: int


@dataclass(frozen=True)
class LeftSimulation(Event):
    """The simulator could not go on. From here the trial only compiles."""

    reason: str


@dataclass(frozen=True)
class SkippedKernel(Event):
    """A Triton kernel was not launched, so its outputs hold no values."""


@dataclass(frozen=True)
class UnanalysedKernel(Event):
    """torch could not analyse a Triton kernel, and took all its inputs for mutated."""
