"""Probes, which make a trial watch or steer the compiler. Each is followed by the events that it causes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from compilecheck.protocol.events import Direction, Event
from compilecheck.protocol.messages import Message


@dataclass(frozen=True)
class Probe(Message):
    pass


@dataclass(frozen=True)
class Setup(Probe):
    """Run these lines before the program, as a user would paste a workaround."""

    code: str


@dataclass(frozen=True)
class CacheIn(Probe):
    """Keep Inductor's cache in this folder, where other trials find it, as the runs of a user find theirs."""

    folder: str


@dataclass(frozen=True)
class EagerForward(Probe):
    """Let Inductor compile only the backward graph of a training step."""


@dataclass(frozen=True)
class SteerSteps(Probe):
    """List the compiler's optional steps. Of one subsystem's, run only the `first` few."""

    subsystem: str | None = None
    first: int = 0


@dataclass(frozen=True)
class Step(Event):
    keep = "all"
    subsystem: str
    name: str
    direction: Direction | None = None
    stack: str = ""


@dataclass(frozen=True)
class WatchMutations(Probe):
    """Hold torch's belief about what each Triton kernel writes against the kernel's source."""


@dataclass(frozen=True)
class KernelWrites(Event):
    kernel: str
    believed: Sequence[str]
    stored: Sequence[str]


@dataclass(frozen=True)
class KeepArtifacts(Probe):
    """Keep the graphs, the generated code and the TORCH_TRACE log."""


@dataclass(frozen=True)
class GeneratedCode(Event):
    keep = "all"
    name: str
    text: str


@dataclass(frozen=True)
class TraceLog(Event):
    keep = "latest"
    text: str


Reach = Literal["lowering", "all"]  # how much of the compiler is traced


@dataclass(frozen=True)
class TraceBranches(Probe):
    reach: Reach


@dataclass(frozen=True)
class Branch(Message):
    """One `if` in torch: which way it went, and the whole numbers that its test read."""

    file: str
    line: int
    test: str
    outcome: bool
    values: Mapping[str, int | bool]


@dataclass(frozen=True)
class BranchesTaken(Event):
    keep = "all"
    branches: Sequence[Branch]


@dataclass(frozen=True)
class KernelDefined(Event):
    name: str


@dataclass(frozen=True)
class ForceBranch(Probe):
    """Make the branch go its way whenever its test reads its values."""

    branch: Branch


@dataclass(frozen=True)
class CaptureGraphs(Probe):
    """Compile nothing, and write down each graph that Dynamo captures."""


@dataclass(frozen=True)
class TensorSketch(Message):
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: str
    on_gpu: bool
    requires_grad: bool
    low: float = 0
    high: float = 0
    values: str | None = None  # as a Python literal, for a small tensor
    # For a tensor with infinite, NaN or huge values: a literal for each kind of odd value, and a few ordinary ones.
    odd: Mapping[str, str] = field(default_factory=dict)
    ordinary: Sequence[str] = ()
    is_parameter: bool = False


# A tensor, a list of values, or the source text of any other value.
Sketch = TensorSketch | list["Sketch"] | str


@dataclass(frozen=True)
class CapturedGraph(Event):
    keep = "all"
    code: str
    values: Mapping[str, Sketch]
    dynamic: bool
    autocast: Mapping[str, str]  # the dtype for each device
    grad_enabled: bool
