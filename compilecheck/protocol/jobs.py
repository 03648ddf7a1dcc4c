"""What a worker can be asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from compilecheck.authoring import Value
from compilecheck.protocol.coverage import LEVELS, Level
from compilecheck.protocol.devices import Device
from compilecheck.protocol.limits import Limits
from compilecheck.protocol.messages import Message
from compilecheck.protocol.probes import Probe
from compilecheck.protocol.programs import Program, ScenarioRun, Source

# When a GPU profile takes kernels through Triton: "now", as a GPU does; "last", so that a later error spares the
# work; or "never", for a trial that looks only at Inductor.
Cubins = Literal["now", "last", "never"]
# "eager_only" is the control, with no compiler. "watched" compiles, and compares nothing.
Role = Literal["compared", "eager_only", "watched"]


@dataclass(frozen=True)
class Writes(Message):
    """What becomes of the files that a task writes."""

    private: bool = False
    real_in: Sequence[str] = ()  # folders in which they are real all the same
    harmless: bool = True  # the task may run where no private view can be had

    @property
    def are_real(self) -> bool:
        """Whether some of them outlast the task, so that it must not be cut off in the middle of one."""
        return not self.harmless and (bool(self.real_in) or not self.private)


@dataclass(frozen=True)
class Seal(Message):
    """A stranger's code gets no network, and no files but these and the software that it runs on."""

    readable: Sequence[str] = ()
    writable: Sequence[str] = ()
    private: Sequence[str] = ()  # the user's own folders, which no folder of software may take in


@dataclass(frozen=True, kw_only=True)
class Task(Message):
    timeout: float = 300
    timeout_restarts: bool = False  # at each sign of progress
    memory_limit: int | None = None
    cwd: str | None = None
    writes: Writes = Writes()


@dataclass(frozen=True)
class Identify(Task):
    """Which torch would this interpreter import?"""


@dataclass(frozen=True)
class Examine(Task):
    """What does this machine lack?"""


@dataclass(frozen=True)
class CollectEnv(Task):
    """torch's own description of the machine."""


@dataclass(frozen=True)
class Describe(Task):
    """Which scenarios does this file hold?"""

    source: Source


@dataclass(frozen=True)
class Plan(Task):
    """Which variations should a sweep try?"""

    examples: Sequence[ScenarioRun] | None  # None for torch's own operator samples
    given: Mapping[str, Sequence[Value]]
    device_type: str
    seed: int
    most: int
    most_each: int


@dataclass(frozen=True)
class RunPlain(Task):
    """Run a script in an empty folder, with nothing of ours in its process."""

    text: str


@dataclass(frozen=True)
class Overrides(Message):
    """Arguments of `torch.compile` that replace the target's own."""

    backend: str | None = None
    mode: str | None = None
    dynamic: bool | None = None
    fullgraph: bool | None = None

    def given(self) -> dict[str, str | bool]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class StandIn(Message):
    """The program is a script of ours that is to show another program's failure."""

    function: str | None  # that program's name for the compiled function
    signature: str | None  # for any wrong value, if given: a recording may show a gradient as an output
    is_graph: bool = False  # it was written from a graph, and holds none of the user's source


@dataclass(frozen=True, kw_only=True)
class Job(Task):
    """One attempt at a trial."""

    program: Program
    device: Device
    names_cuda: bool = False  # the program puts its tensors on a GPU by itself
    gpu_index: int | None = None
    overrides: Overrides = Overrides()
    role: Role = "compared"
    levels: Sequence[Level] = LEVELS
    seed: int = 0
    rtol: float | None = None
    atol: float | None = None
    limits: Limits = Limits()
    strict: bool = False  # a difference that torch intends is a failure too
    every_call: bool = False
    suspect_call: int | None = None  # compared at any cost, because it went wrong in another attempt
    calls: int | None = None  # the program is ended after so many
    may_train: bool = True  # then it goes on beyond those calls, to its first backward pass
    warm_caches: Sequence[str] = ()  # the user's folders of Inductor and of Triton, to start from
    users_keys: bool = False  # empty caches name their entries as the user's do
    guard_zones: bool = True
    cubins: Cubins = "now"
    compile_only: bool = False  # a GPU profile simulates no kernel
    probes: Sequence[Probe] = ()
    function: str | None = None  # the name under which a wrong value is signed, if not the function's own
    stand_in: StandIn | None = None
    sealed: bool = False
    is_quiet: bool = False  # the user has seen what the program prints

    @property
    def redirects_cuda(self) -> bool:
        return self.names_cuda and not self.device.takes_gpu


@dataclass(frozen=True)
class Assignment(Message):
    """A task, with what the machine that runs it adds."""

    task: Task
    toolchain: str  # the folder of what all trials of this torch build share
    memory_limit: int
    gpu: str | None = None  # as CUDA_VISIBLE_DEVICES names it
    stdin: str | None = None  # the path of a named pipe
    echo: bool = False  # send what the program prints
    shipped: bool = False  # this machine may lack the target's folder
    built_kernels: str | None = None  # the folder in which the trials of this run share compiled C++
    compile_threads: int = 1


@dataclass(frozen=True)
class Startup(Message):
    """What a worker is told as it starts."""

    device: Device | None  # None for a worker that prepares nothing
    fresh: bool
    scratch: str
    toolchain: str
    warms_up: bool = True
    op_db: bool = False  # its trials will need torch's operator samples
    seal: Seal | None = None
