"""The outcomes of the tasks that are not trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from compilecheck.authoring import Value
from compilecheck.protocol.devices import Card
from compilecheck.protocol.limits import Limits
from compilecheck.protocol.messages import Message
from compilecheck.protocol.outcomes import Outcome


@dataclass(frozen=True)
class Installed(Outcome):
    python: str
    torch: str
    cuda: str | None
    git_version: str | None
    tritons: Mapping[str, str]  # the version of each package that provides Triton
    location: str
    has_bytecode: bool


@dataclass(frozen=True)
class Examined(Outcome):
    torch: str
    triton_error: str | None
    compiler: str | None
    python_headers: bool
    setuptools: bool
    cards: Sequence[Card]


@dataclass(frozen=True)
class CollectedEnv(Outcome):
    text: str


@dataclass(frozen=True)
class Exited(Outcome):
    code: int


@dataclass(frozen=True)
class Parameter(Message):
    default: Value
    sweep: Sequence[Value] = ()
    range: Sequence[int] | None = None  # the lowest and the highest size


@dataclass(frozen=True)
class Expectation(Message):
    """The failure that a scenario expects wherever its parameters have these values."""

    params: Mapping[str, Value]
    failure: str | None


@dataclass(frozen=True)
class ScenarioInfo(Message):
    summary: str
    device: str
    timeout: float | None
    known: str | None
    expected: Sequence[Expectation]
    params: Mapping[str, Parameter]
    limits: Limits = Limits()
    variations: bool = False


@dataclass(frozen=True)
class Described(Outcome):
    scenarios: Mapping[str, ScenarioInfo]


@dataclass(frozen=True)
class Planned(Outcome):
    points: Sequence[Mapping[str, Value]] = ()
    excused: Mapping[str, str] = field(default_factory=dict)  # for "OP DTYPE": a test of torch's that gives up on it
    problem: str | None = None  # with what the user asked for
