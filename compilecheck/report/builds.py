"""The records of one program under several torch builds. Each build is held against the first."""

from typing import Literal

from compilecheck.report.performance import MemoryGrowth, SecondStart
from compilecheck.report.record import Record

Shift = Literal["more", "less", "same", "cannot tell"]
Agreement = Literal["same", "rounding", "cannot tell", "differ"]
Kind = tuple[str, str, bool]  # the function, its inputs, and whether it is differentiated


class Interval(Record):
    median: float
    low: float
    high: float


class CallCost(Record):
    """One kind of compiled call, after warm-up."""

    function: str
    inputs: str = ""
    backward: bool = False
    """The figures include the backward pass."""
    seconds: Interval | None = None
    ratio: Interval | None = None
    """Its time over that in the first build, from rounds that the builds took in turns."""
    time: Shift | None = None
    peak_bytes: int | None = None
    """The most tensor memory that the call held, beyond what was allocated before it."""
    memory: Shift | None = None

    @property
    def kind(self) -> Kind:
        return self.function, self.inputs, self.backward


class BuildResult(Record):
    torch: str
    verdict: str = ""
    """The signature of its failure, or else its trial's status."""
    compile_seconds: float | None = None
    """With empty caches."""
    second_start: SecondStart | None = None
    call_seconds: float | None = None
    """Of the slowest kind of call."""
    peak_bytes: int | None = None
    """Of the kind of call that needs most."""
    calls: list[CallCost] = []
    over_eager: float | None = None
    """Compiled time over eager time, at worst. It is measured only under a limit on the slowdown."""
    memory_growth: MemoryGrowth | None = None
    results: Agreement | None = None
    """How those of its first calls compare with the first build's."""
    results_detail: str | None = None
    graph_breaks: int | None = None
    """None where a failure cut the program short."""
    recompiles: int | None = None
    came: list[str] = []
    """The graph breaks and recompiles that the first build lacks."""
    went: list[str] = []
