"""The records of how well a program compiled: its graph breaks, its recompiles and its run times."""

from typing import Literal

from compilecheck.report.record import Line, Record


class Placed(Record):
    function: str
    """The innermost function of the user's own, or the library's where there is none."""
    user_line: Line | None = None
    library_function: str | None = None
    """Where it happened, if that is not in the user's code."""
    library_line: Line | None = None


class GraphBreak(Placed):
    """One line at which Dynamo could not go on, however often it met it. The words are torch's."""

    reason: str
    explanation: str = ""
    hints: list[str] = []
    skipped: list[str] = []
    """The functions that run in eager mode as a whole, because Dynamo could not resume them."""


class Recompile(Placed):
    """The recompiles of one function for one cause."""

    count: int
    guard: str
    """The last one that failed."""
    subject: str | None = None
    """What the guard tests, where it compares that with one value."""
    values: list[str] = []
    """The first few values of the subject, in order."""
    outlook: Literal["dynamic", "each value"] | None = None
    """Whether the newest code accepts other values of the subject, or each new value will compile again."""
    hit_limit: bool = False
    """Dynamo refused a further recompile, and ran the function in eager mode."""


class Timing(Record):
    """One compiled call against its eager run, after warm-up."""

    function: str
    inputs: str = ""
    user_line: Line | None = None
    backward: bool = False
    """The times include the backward pass."""
    ratio: float
    """Compiled time over eager time, so above 1 is slower: the median of the rounds."""
    low: float
    high: float
    rounds: int
    eager_seconds: float
    compiled_seconds: float
    eager_peak_bytes: int | None = None
    """The most tensor memory that the call held, beyond what was allocated before it."""
    compiled_peak_bytes: int | None = None
    kernels: dict[str, float] = {}
    """The costliest kernels of the compiled call, each with its share of the time."""


class MemoryGrowth(Record):
    """How the memory that the program holds went on from step to step, after its last compile."""

    steps: int
    bytes_per_step: int = 0
    """0 unless it rose steadily up to the end."""
    on_gpu: bool = False
    in_eager: bool | None = None
    """Whether it grows without the compiler too. None if that is not known."""


class CacheMiss(Record):
    """A graph that a second start had to compile again."""

    function: str
    graph: str
    """torch's own number for the compile, such as 0/1."""
    cache: str
    reason: str


class SecondStart(Record):
    """The program once more, up to its last compile, on the caches that the first start filled."""

    compile_seconds: float | None = None
    misses: list[CacheMiss] = []
    unchecked: str | None = None
    """Why its results were not compared, if they were not."""
