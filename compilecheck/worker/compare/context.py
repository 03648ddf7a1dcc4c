"""What the three levels of comparison share in one process."""

import contextlib
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._dynamo.utils import counters

from compilecheck.frames import Frame
from compilecheck.protocol.calls import GraphSource, WrongCall
from compilecheck.protocol.coverage import Level
from compilecheck.protocol.events import Direction, Ranked
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.outcomes import Discrepancy, Mismatch, Outcome
from compilecheck.worker import channel
from compilecheck.worker.compare import memory, philox
from compilecheck.worker.compare.draws import GraphDraws
from compilecheck.worker.compare.early_end import EarlyEnd
from compilecheck.worker.compare.rules import Tolerance
from compilecheck.worker.compare.schedule import CallRecord, Schedule
from compilecheck.worker.compare.tallies import Tallies
from compilecheck.worker.compare.turns import Turns
from compilecheck.worker.devices.base import Device
from compilecheck.worker.probes import Probes

_ONLY_PASS_ERRORS_ON = ("torch/_dynamo/eval_frame.py", "torch/_dynamo/external_utils.py")


@dataclass(eq=False)
class Visit:
    """One entry of the program into compiled code, which the user knows as a compiled call."""

    number: int
    name: str
    graph: GraphSource
    may_replay: bool = True  # false while another thread is in the middle of its own call
    sizes_were_right: bool = False
    draws: list[GraphDraws | None] = field(default_factory=list)  # None for numbers that cannot be repeated
    unchecked: list[str] = field(default_factory=list)  # the compiled code that has run, and that no level has compared
    checked: bool = False
    kernel_runs: int = 0  # how many of Inductor's graphs it has run
    own_error: Exception | None = None  # one that eager mode raises too
    counted_pass: int | None = None  # the latest backward pass in which its gradients were compared


@dataclass(frozen=True)
class Objection:
    """What one level holds against compiled code: a failure, or the reason for a doubt."""

    level: Level
    visit: Visit
    direction: Direction
    finding: Outcome | str


class Current(threading.local):
    visit: Visit | None = None
    comparison: Any = None  # the innermost one whose compiled code is running on this thread


def is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def is_capturing() -> bool:
    """Whether a CUDA graph is being captured, so that any work of ours would become part of it."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def is_from_compiler(error: Exception) -> bool:
    """Or else the program's own Python raised it between two graphs, as an iterator does at its end."""
    frames = [Frame(each.f_code.co_filename, 0, "") for each, _ in traceback.walk_tb(error.__traceback__)]
    inside = [each for each in frames if each.module not in _ONLY_PASS_ERRORS_ON]
    is_torchs = type(error).__module__.startswith("torch._")
    return is_torchs or any(each.is_compiler or each.is_generated for each in inside)


class Context:
    def __init__(self, job: Job, device: Device, probes: Probes) -> None:
        self.job, self.device, self.probes = job, device, probes
        self.tolerance = Tolerance(job.rtol, job.atol)
        self.turns, self.schedule, self.tallies, self.current = Turns(), Schedule(job), Tallies(), Current()
        self.early_end = EarlyEnd(job, device, self.tallies)
        self.has_blamed_a_branch = False
        self.wrong_as_a_whole: Any = None  # a call whose results are wrong, although no lower level has objected
        self.twin_ran: Callable[..., None] = lambda *_: None  # for the search for a culprit
        self._graphs_counted = counters["stats"]["unique_graphs"]

    @property
    def compares(self) -> bool:
        """Whether the values that compiled code gives are to be judged."""
        return self.device.gives_values and self.job.role == "compared" and not self.probes.backend

    def allows(self, level: Level, record: CallRecord) -> bool:
        if is_capturing():
            channel.not_compared("calls that the program captured in a CUDA graph, and the replays of that graph")
            return False
        return level in self.job.levels and not record.is_too_large

    @contextlib.contextmanager
    def visit(self, name: str) -> Iterator[Visit]:
        """Surrounds the program's outermost entry into compiled code, by whatever route."""
        self.early_end.before_call()
        if is_distributed():
            channel.send(Ranked(torch.distributed.get_rank()))
        first_node = torch.autograd._get_sequence_nr()
        with self.turns.taken() as may_replay:
            source: GraphSource = "reused" if self.tallies.now.graphs else "none"
            visit = Visit(self.tallies.now.calls + 1, name, source, may_replay)
            if self.count_new_graphs():  # by a route on which compiling comes before the call
                visit.graph = "new"
            self.current.visit = visit
            try:
                yield visit
            finally:
                self.current.visit = None
            only_compiled = self.job.role == "compared" and not self.compares
            self.tallies.count(calls=1, compared=visit.checked and not visit.unchecked, compile_only=only_compiled)
        if torch.autograd._get_sequence_nr() == first_node or not torch.is_grad_enabled():
            self.early_end.before_call()  # no backward pass can follow

    def count_new_graphs(self) -> int:
        total = counters["stats"]["unique_graphs"]
        new, self._graphs_counted = max(0, total - self._graphs_counted), total
        if new:
            self.tallies.count(graphs=new)
        return new

    def forget_new_graphs(self) -> None:
        """Those that an operator compiled for itself in eager mode are not the program's."""
        self._graphs_counted = counters["stats"]["unique_graphs"]

    def check_off(self, visit: Visit, first: int, level: Level) -> None:
        """The code that has run since position `first` of the visit's list was compared, and was right."""
        self.tallies.compared(visit.unchecked[first:], level)
        del visit.unchecked[first:]
        visit.checked = True

    def mismatch(self, discrepancy: Discrepancy, visit: Visit) -> Mismatch:
        function = self.job.function or getattr(self.job.program, "function", None)  # a scenario signs with its name
        return Mismatch(discrepancy, function or visit.name)

    def sustain(self, objection: Objection) -> None:
        """Ends the trial, unless the objection is only a doubt."""
        if isinstance(objection.finding, str):
            channel.doubt(objection.finding)
            return
        visit, tally = objection.visit, self.tallies.now
        right = tally.compared if objection.direction == "forward" else tally.gradients
        level = objection.level if isinstance(objection.finding, Mismatch) else None
        channel.send(WrongCall(visit.number, objection.direction, right, visit.graph, visit.sizes_were_right, level))
        channel.finish(objection.finding)

    @contextlib.contextmanager
    def own_work(self, record: CallRecord) -> Iterator[None]:
        """Surrounds all that a level does beside the program. It is timed, and leaves no memory reserved."""
        tracer = sys.gettrace()  # a probe's, which is to see only the compiler
        sys.settrace(None)
        try:
            with self.schedule.charging(record), memory.given_back():
                yield
                if self.current.comparison is None:  # or a higher level is about to need them
                    philox.forget()
        finally:
            sys.settrace(tracer)

    @property
    def is_program_running(self) -> bool:
        """Whether compiled code that runs now is the program's own, and not part of our work."""
        return self.turns.mode in (None, "compiled") and self.job.role != "eager_only"

    @property
    def is_idle(self) -> bool:
        """Whether the program is outside all compiled calls."""
        return not self.turns.mode and self.job.role != "eager_only"
