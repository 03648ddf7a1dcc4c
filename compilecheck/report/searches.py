"""What the searches find, as a report holds it."""

from typing import Literal

from compilecheck.authoring import Value
from compilecheck.report.record import Line, Record


class Cause(Line):
    """A branch in torch. Forcing it the passing way made the failing size pass."""

    passing_values: dict[str, int | bool] = {}
    failing_values: dict[str, int | bool] = {}


class Boundary(Record):
    """Adjacent values, in either order, each confirmed in a fresh process."""

    target: str = ""
    param: str
    passing: int
    failing: int
    signature: str
    cause: Cause | None = None
    passing_kernels: list[str] = []
    failing_kernels: list[str] = []


class EdgeRange(Record):
    """An edge that lies somewhere between two values."""

    target: str = ""
    param: str
    passing: int
    failing: int
    signature: str
    reason: str


class Rule(Record):
    """The values that fail. No trial contradicts it, and it was tested across the whole range."""

    target: str = ""
    param: str
    text: str
    signature: str = ""
    support: int = 0
    untold: list[tuple[int, int]] = []
    """The first and last size of each stretch that gave no answer, and that the rule therefore does not cover."""


class Search(Record):
    """One search over a size, and why it stopped."""

    target: str = ""
    param: str
    low: int
    high: int
    stopped: str
    seen: dict[int, str] = {}
    """Each value tried: a signature, `pass`, or the status that left it unknown."""
    in_program: str | None = None
    """For a size of a reproducer: the program's own variable or argument that was seen to decide in the same way."""


class Scope(Record):
    """Whether another parameter matters to the failure."""

    param: str
    matters: bool | None
    text: str
    passing: list[Value] = []
    failing: list[Value] = []


class Growth(Record):
    """How a compile that times out grows with a size."""

    param: str
    points: list[tuple[int, float, int | None]]
    """The size, the seconds and the graph nodes of each trial that finished."""
    timed_out: int
    nodes_per_element: float | None = None
    time_exponent: float | None = None
    time_spent: dict[str, float] = {}
    """Each stage's share of the trial that timed out."""


class Mutation(Record):
    kernel: str
    believed: list[str]
    """The arguments that torch believes the kernel writes to."""
    never_stored: list[str]
    """Those of them that its source never stores through."""


class Ablation(Record):
    first_failing_backend: str | None = None
    culprit: str | None = None
    subsystem: str | None = None
    direction: str | None = None
    user_line: Line | None = None
    outcomes: dict[str, str] = {}
    """For each variation: `pass`, `same failure`, or what else happened."""
    mutations: list[Mutation] = []


class Cost(Record):
    """How many times as long the compiled calls take with a workaround."""

    over_eager: float
    over_compiled: float | None = None
    """Against the compiled calls without it. None where those do not run to their end."""


class Workaround(Record):
    title: str
    code: str
    values_compared: bool
    on_program: bool | None = None
    """It passed on the program itself, and not only on a recording. None in a report of the first release."""
    on_bad_cache: bool = False
    """It passed there with a cache that a failing run had filled."""
    cost: Cost | None = None


class Definition(Record):
    """A function, class, setting, registration, template or header that differs between two builds."""

    file: str
    """Inside the `torch` package."""
    name: str
    diff: str
    """From the older build to the newer, with only the hunks that were needed."""
    both_ways: bool
    helper: bool = False
    """Only one build has it, and it moved because another of the definitions uses it."""


class Package(Record):
    """One beside torch, with its version in each build's environment."""

    name: str
    before: str
    after: str


# "added": with the change, the older build does as the newer. "reverted": without it, the newer does as the older.
Held = Literal["both", "added", "reverted"]


class Commit(Record):
    id: str
    subject: str
    held: Held | None = None
    """Which way it made the difference when it was moved alone. None if it was not seen to."""


class Transition(Record):
    target: str = ""
    before: str
    after: str
    change: Literal["broke", "fixed", "changed", "got slower", "needs more memory", "recovered"]
    signature_before: str | None = None
    signature_after: str | None = None
    untested: list[str] = []
    """Builds between the two that gave no verdict. The change is in one of them, or in `after`."""
    compare_url: str | None = None
    definitions: list[Definition] = []
    """Together they make the difference. That need not be the defect, and it is no backport."""
    packages: list[Package] = []
    """Exchanging these makes the difference, with torch as it is."""
    held: Held | None = None
    """Which way the definitions or packages were seen to hold: `added` to the older build, `reverted` in the newer."""
    in_compiled_code: bool = False
    """One build's libraries did the same under the other's Python, headers and packages."""
    unexplained: str | None = None
    """Why a search named no change."""
    commit: Commit | None = None
    """With `--repo`: the one that makes the difference."""
    suspect_commits: list[Commit] = []
    """Those that the search came down to, where none could be confirmed alone."""
    no_commit: str | None = None
    """Why `--repo` named none."""
    search_trials: int | None = None
    search_seconds: float | None = None


class Reduction(Record):
    source: str
    path: str | None = None
    lines: int
    operators: int | None = None
    real_values: bool = False
    """It holds values of the user's tensors, because made-up ones did not show the failure."""
    verified: str | None = None
    """How the result was checked, or None if it was not."""
    error: str | None = None
    """What it printed as it failed with plain `python`."""
    stopped: str
