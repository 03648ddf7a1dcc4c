"""The report: the one shape that every command fills in, and every format is rendered from."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, ValidationError, model_validator

from compilecheck import privacy, reading
from compilecheck.authoring import Value
from compilecheck.errors import UsageError
from compilecheck.report.builds import BuildResult
from compilecheck.report.performance import GraphBreak, MemoryGrowth, Recompile, SecondStart, Timing
from compilecheck.report.record import Line, Record
from compilecheck.report.searches import (
    Ablation,
    Boundary,
    EdgeRange,
    Growth,
    Reduction,
    Rule,
    Scope,
    Search,
    Transition,
    Workaround,
)

if TYPE_CHECKING:
    import pandas

SCHEMA_VERSION = 1
_MOST_CHARS = 1 << 30

Params = dict[str, Value]
Status = Literal["pass", "fail", "flaky", "invalid", "inconclusive"]
Kind = Literal["exception", "signal", "timeout", "mismatch", "missing_error", "limit"]


class Environment(Record):
    """Where trials ran."""

    id: str
    torch: str
    python: str
    device: Literal["cpu", "cuda", "profile"]
    triton: str | None = None
    git_version: str | None = None
    gpu: str | None = None
    """The card, or the name of the GPU profile."""
    threads: int | None = None
    vector_isa: str | None = None

    @property
    def public_torch(self) -> str:
        """The version without its variant, such as `+cpu`."""
        return self.torch.partition("+")[0]

    @property
    def place(self) -> str:
        return {"cpu": "CPU", "cuda": self.gpu or "GPU", "profile": f"{self.gpu} profile"}[self.device]


class Coverage(Record):
    """What a verdict rests on."""

    levels: list[Literal["kernels", "graph", "call"]] = []
    """Those at which compiled code was compared, from the lowest."""
    calls: int = 0
    """Calls of compiled functions, in all processes. A call that failed is not counted."""
    compared: int = 0
    """Those of them that were compared with eager."""
    gradients: int = 0
    """How often the gradients of a call were compared."""
    graphs: int = 0
    graph_breaks: int = 0
    """The places at which the graph broke. One that several processes share counts once."""
    recompiles: int = 0
    """In the process that had most."""
    processes: int = 0
    """The processes that made one of those calls."""
    kernels: int = 0
    """On a simulated GPU: the forms of the program's own Triton kernels that were built for the card."""
    accesses: int = 0
    """The loads and stores of single elements by those kernels, each of which was checked."""
    uncompared: list[str] = []
    """The reason for each thing that was compiled and not compared."""


class Trial(Record):
    """The verdict on one point, over all its attempts."""

    target: str = ""
    params: Params = {}
    status: Status
    kind: Kind | None = None
    compile_only: bool = False
    """Under a GPU profile: kernels were compiled, but not all were run, so values were not compared."""
    simulated: bool = False
    """Under a GPU profile: the CUDA kernels ran on the CPU, and their values were compared."""
    signature: str | None = None
    identity: str | None = None
    """Of its failure. None if this trial's culprit was not looked for."""
    reason: str | None = None
    """Why it is invalid or inconclusive, or where and by how much values differ."""
    warnings: list[str] = []
    coverage: Coverage | None = None
    """None in a report of the first release."""
    variation: str | None = None
    """What a diagnosis changed for this trial, such as the backend. None for the target as given."""
    environment: str = ""
    seconds: float = 0
    attempts: int = 1
    failed_attempts: int = 0
    fresh: bool = False
    """It ran in a new interpreter, not in a fork of the warm one."""
    searched: bool = False
    """A search over sizes chose this point."""
    resumed: bool = False
    graph_nodes: int | None = None
    time_spent: dict[str, float] = {}
    """For a timeout or a slow compile: each stage's share of the time."""
    compile_seconds: float | None = None
    """In the process that compiled for longest."""
    graph_breaks: list[GraphBreak] = []
    recompiles: list[Recompile] = []
    timings: list[Timing] = []
    """Calls are timed only under a limit on the slowdown."""
    memory_growth: MemoryGrowth | None = None
    """None if the program made too few steps to tell."""
    second_start: SecondStart | None = None

    @property
    def failed(self) -> bool:
        return self.status in ("fail", "flaky")


class KnownIssue(Record):
    """A catalogue entry that a failure resembles. It never decides a verdict."""

    name: str
    title: str
    url: str | None = None
    affects: str | None = None
    workaround: str | None = None


class LayerError(Record):
    """How far the compiled values are from eager's in one layer, relative to their size."""

    module: str
    direction: str
    error: float


class Location(Record):
    """Where a failure comes from. What was not measured is left empty."""

    operator: str | None = None
    """Set only if this operator fails when it is compiled alone."""
    operators: list[str] = []
    """The smallest group that was found to fail together."""
    kernel: str | None = None
    module: str | None = None
    """As `named_modules()` of the outermost model calls it. Empty for that model itself."""
    module_class: str | None = None
    file: str | None = None
    line: int | None = None
    source: str | None = None
    other_lines: list[Line] = []
    """Those that the rest of the group comes from."""
    call: int | None = None
    """The first wrong compiled call, counted from 1."""
    rank: int | None = None
    stage: str | None = None
    """The first backend that shows a difference that is there before Inductor."""
    in_place: bool = False
    """The operators go wrong inside their graph, but not when they are compiled by themselves."""
    note: str | None = None
    """Why no place is named."""
    layers: list[LayerError] = []
    """The error through the model, in the order of execution."""


class Explanation(Record):
    """What is known of the call that went wrong."""

    text: str
    call: int | None = None
    """Among the compiled calls of its process, from 1."""
    size_may_matter: bool = True
    """False if searching a size would not help, as with a stale graph or an unsupported feature."""


class Failure(Record):
    """One distinct signature and identity."""

    id: str
    identity: str | None = None
    """From the culprit: it tells two bugs in one function apart, and joins one bug in two. Else equal to `id`."""
    location: Location | None = None
    fault: Literal["torch", "program", "cache"] | None = None
    """Whose it is, if an experiment has shown that. The program's includes that of its libraries."""
    cause: str | None = None
    """What an experiment showed that the failure needs, and what to change."""
    count: int = 0
    kind: Kind = "exception"
    exception: str = ""
    message: str = ""
    stage: str = ""
    direction: str | None = None
    raised_in: str | None = None
    """The file and function in torch; for a wrong value, the compiled function."""
    operator: str | None = None
    user_line: Line | None = None
    explanation: Explanation | None = None
    traceback: str = ""
    known: KnownIssue | None = None
    test: str | None = None
    """Under pytest: the test in which it was seen."""
    ranks: list[int] = []
    """Under `torch.distributed`: the ranks on which it was seen."""
    replay: str | None = None
    """A command that runs the first such trial again."""
    logs: list[str] = []
    """For `classify`: the first few logs that hold it."""

    @property
    def bug(self) -> str:
        """What tells it from other failures: its identity, or its signature where no culprit was looked for."""
        return self.identity or self.id


class Sighting(Record):
    """The simplest point at which one operator or function showed a failure, in a sweep over variations."""

    signature: str
    identity: str | None = None
    subject: str
    params: Params = {}
    command: str = ""
    """Runs `triage` on that point."""
    expected_by: str | None = None
    """A test of torch's compiler that is skipped for this operator and dtype, or expected to fail."""


ChangeKind = Literal[
    "new",
    "known",
    "fixed",
    "changed signature",
    "moved boundary",
    "flaky",
    "no longer run",
    "more graph breaks",
    "fewer graph breaks",
    "more recompiles",
    "fewer recompiles",
]


class Change(Record):
    """One difference from a baseline."""

    subject: str
    change: ChangeKind
    worse: bool
    before: str | None = None
    after: str | None = None


class Night(Record):
    started: str
    torch: str
    passed: int
    failed: int
    worse: int


class Check(Record):
    """One line of `doctor`."""

    name: str
    status: Literal["ok", "note", "problem"]
    text: str
    fix: str | None = None


IssueOutcome = Literal["reproduces", "fails differently", "does not reproduce", "cannot tell"]


class PostedProgram(Record):
    """One program of a bug report, as it ran."""

    target: str
    source: str
    added: list[str] = []
    """The lines of `source` that the report lacks, such as imports."""
    outcome: IssueOutcome


class Issue(Record):
    """Whether a bug report is still true."""

    outcome: IssueOutcome = "cannot tell"
    environment: str | None = None
    """Where that holds: the newest torch that was tried."""
    torch: str | None = None
    """The reporter's."""
    gpu: str | None = None
    """The reporter's."""
    posted: list[Failure] = []
    """The errors in its text."""
    programs: list[PostedProgram] = []


class Report(Record):
    """What a command found. Fields that do not apply are empty."""

    schema_version: int = SCHEMA_VERSION
    version: str = ""
    """The release of compilecheck that wrote it."""
    action: str = ""
    command: str = ""
    target: str | None = None
    started: str = ""
    seconds: float = 0
    exit_code: int | None = None
    interrupted: bool = False
    complete: bool = False
    """False if anything that was planned did not run."""
    shard: tuple[int, int] | None = None
    grid_id: str | None = None
    """Equal for the shards of one sweep."""
    environments: list[Environment] = []
    trials: list[Trial] = []
    failures: list[Failure] = []
    issue: Issue | None = None
    """If the target is a bug report."""
    sampled: list[str] = []
    """The targets whose trials were drawn from their variations. Their invalid trials count as set aside."""
    sightings: list[Sighting] = []
    boundaries: list[Boundary] = []
    ranges: list[EdgeRange] = []
    rules: list[Rule] = []
    searches: list[Search] = []
    scope: list[Scope] = []
    growth: list[Growth] = []
    ablation: Ablation = Field(default_factory=Ablation)
    workarounds: list[Workaround] = []
    transitions: list[Transition] = []
    builds: list[BuildResult] = []
    """For several torch builds side by side. Each is held against the first."""
    reduction: Reduction | None = None
    changes: list[Change] = []
    baseline: dict[str, Any] | None = None
    """For `nightly`: this run in the format of a baseline file."""
    history: list[Night] = []
    checks: list[Check] = []
    notes: list[str] = []
    next_command: str | None = None

    @model_validator(mode="after")
    def _infer_complete(self) -> "Report":
        """The first release had no such field, and told of unfinished work in its notes."""
        if "complete" not in self.model_fields_set:
            cut = any(note.startswith(("The budget ran out", "Not run:", "Incomplete:")) for note in self.notes)
            cut = cut or any(search.stopped == "budget" for search in self.searches)
            self.complete = self.exit_code is not None and not (cut or self.interrupted)
        return self

    @property
    def own_trials(self) -> list[Trial]:
        """Those of the target as it was given, without the variations that a diagnosis made."""
        return [trial for trial in self.trials if trial.variation is None]

    def failure(self, signature: str | None, identity: str | None = None) -> Failure | None:
        """The identity chooses among the bugs that share the signature."""
        alike = [failure for failure in self.failures if failure.id == signature]
        return next((failure for failure in alike if failure.identity == identity), alike[0] if alike else None)

    def failure_after(self, change: Change) -> Failure | None:
        return self.failure(change.after, (self.baseline or {}).get("identities", {}).get(change.subject))

    def to_frame(self) -> "pandas.DataFrame":
        """One row for each trial, with a column for each parameter."""
        import pandas

        places = {environment.id: environment for environment in self.environments}
        rows = []
        for trial in self.trials:
            row: dict[str, Any] = trial.model_dump(
                exclude={"graph_breaks", "recompiles", "timings", "params", "warnings", "environment"}
                | {"memory_growth", "second_start"}
            )
            if trial.coverage:
                row |= trial.coverage.model_dump(include={"graph_breaks", "recompiles"})
            if trial.timings:
                row["slowdown"] = max(each.ratio for each in trial.timings)
            if place := places.get(trial.environment):
                row |= {"torch": place.torch, "device": place.place}
            params = {f"param_{name}" if name in row else name: value for name, value in trial.params.items()}
            rows.append({"target": row.pop("target")} | params | row)
        return pandas.DataFrame(rows)

    @classmethod
    def load(cls, path: str | Path) -> "Report":
        """Read a saved report."""
        return parse_saved(cls, read_saved(Path(path)), str(path))


def read_saved(path: Path) -> str:
    # A trial log may end in the middle of a character, which costs only that line.
    return reading.whole_text(path, _MOST_CHARS, "surrogateescape")


def parse_saved(model: Any, data: str, name: str) -> Any:
    """Validate something that a release of compilecheck saved."""
    what = model.__name__.lower()
    if re.search("[\udc80-\udcff]", data):
        raise UsageError(f"{name} is not text in UTF-8 or UTF-16, so it is no {what} or was saved in another encoding.")
    try:
        fields = privacy.savable_data(json.loads(data))  # an earlier release kept secrets
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is damaged, or is no {what}: it is not valid JSON ({error}).") from None
    version = fields.get("schema_version") if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise UsageError(f"{name} is no compilecheck {what}: it has no schema_version.")
    if version > SCHEMA_VERSION:
        raise UsageError(
            f"{name} has format {version}; this release reads up to {SCHEMA_VERSION}. Upgrade compilecheck."
        )
    if model is Report and "results" in fields and "trials" not in fields:
        raise UsageError(
            f"{name} is a baseline, which holds accepted results but no run. "
            f"To see how a run differs from it, use: compilecheck compare {name} REPORT"
        )
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{name} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
