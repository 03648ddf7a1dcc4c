"""Holds one compiled call against its eager replay, and ends the trial at the first difference."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch.utils import _pytree as pytree

from compilecheck.protocol.calls import GraphSource, LaidOut, OtherError, WrongCall
from compilecheck.protocol.events import Direction, EagerRan, Tally
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.outcomes import CompiledError, Discrepancy, Mismatch, MissingError, Outcome, WrongInEager
from compilecheck.worker import channel
from compilecheck.worker.compare import python_state, rules, tensor_traits
from compilecheck.worker.compare.evidence import Evidence
from compilecheck.worker.compare.gradients import Tap
from compilecheck.worker.compare.replay import Call, name_of, owner_of, random_state
from compilecheck.worker.compare.results import Results, is_output
from compilecheck.worker.compare.schedule import Record
from compilecheck.worker.compare.surroundings import CannotReplay
from compilecheck.worker.compare.tensor_traits import Finding
from compilecheck.worker.compare.turns import Turns
from compilecheck.worker.devices import redirect
from compilecheck.worker.devices.base import Device


@dataclass(frozen=True)
class Context:
    """What all comparisons of a process share."""

    job: Job
    device: Device
    turns: Turns
    tally: Callable[[], Tally]


class Comparison:
    def __init__(self, context: Context, record: Record, function: Any, args: tuple[Any, ...]) -> None:
        self.context, self.record, self.name = context, record, name_of(owner_of(function, args))
        self.number = context.tally().calls + 1
        self.owed = record.owed > 0
        self.graph: GraphSource = "reused" if context.tally().graphs else "none"
        self.call: Call | None = None
        self.tap: Tap | None = None
        self.passes_seen = 0
        self._evidence: Evidence | None = None
        self._eager_error: Exception | None = None
        self._sizes: Any = None
        self._sizes_were_right = False

    def run_eager(self, original: Any, reference: Any, args: Any, kwargs: dict[str, Any]) -> None:
        device, call = self.context.device, None
        with self.context.turns.running("eager", "eager"), device.watching_call():
            with self._own_work("a call's state could not be copied for the eager run"):
                call = Call(original, reference, args, kwargs)
                call.rounding = self.record.rounding
                tensors = [each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
                self._sizes = tuple(tuple(each.shape) for each in tensors if not each.is_nested)
                self._sizes_were_right = self._sizes in self.record.right_sizes
            try:
                evidence = Evidence(call) if call else None
                if call and reference:
                    call.replay(original, None)
                self.call, self._evidence = call, evidence
            except CannotReplay as reason:
                self.leave_out(str(reason))
            except Exception as error:
                self._eager_error = error
        channel.send(EagerRan(self._eager_error is not None, device.call_is_on_cpu))

    def watch_gradients(self) -> None:
        if self.call and self.call.grad_enabled and torch._C._are_functorch_transforms_active():
            channel.not_compared(f"gradients of {self.name} under a transform of torch.func")
        elif self.call and self.call.grad_enabled:
            with self._own_work("a call's gradients could not be watched"):
                self.tap = Tap(self.call)

    def leave_out(self, reason: str) -> None:
        channel.not_compared(f"a call of {self.name}, because {reason}")

    def raised(self, error: Exception) -> NoReturn:
        """The compiled call did. If eager's did likewise, the program gets the error."""
        if (eager := self._eager_error) is None:
            self.fail(CompiledError(channel.describe(error)), "forward")
        if isinstance(error, type(eager)):
            raise eager from None
        self.fail(OtherError(channel.describe(error), self.name, type(eager).__name__, type(error).__name__), "forward")

    def returned(self, output: Any, compare: bool, disturbed: bool, on_entry: Callable[[], None]) -> bool:
        """Whether the results could be read. If another thread's call has `disturbed` the state, only outputs count."""
        if self._eager_error:
            self.fail(MissingError(channel.describe(self._eager_error)), "forward")
        evidence, self._evidence = self._evidence, None  # backward needs none of its memory
        if evidence is None:
            return False
        with redirect.suspended(), self._own_work("a call's results could not be read"):
            got = results = evidence.call.results(output)
            if disturbed:
                got = Results({path: value for path, value in results.items() if is_output(path)})
                channel.not_compared(f"the state after a call of {self.name} that waited for another thread's call")
            if compare:
                if evidence.call.is_random:
                    with self.context.turns.running("eager", "eager"):
                        evidence = evidence.drawing_as_compiled(random_state())
                self._check(got, evidence, tensor_traits.of_call(got, evidence))
                self.record.right_sizes.add(self._sizes)
            if self.tap:
                self.tap.attach(results, evidence.eager, on_entry)
            self.drop_spent_copies()
            return True
        return False

    def drop_spent_copies(self) -> None:
        if not (self.tap and self.tap.usable):
            self.call = self.tap = None

    def before_backward(self) -> None:
        self.passes_seen += 1
        if self.tap:
            with self._own_work("a call's state could not be read"):
                self.tap.before_pass()

    def replay_backward(self, partial: bool) -> tuple[Results, Evidence]:
        """Raises eager's own error, if it has one."""
        assert self.tap
        cotangents, got = self.tap.take(partial)
        with self.context.turns.running("eager", "eager"):
            return got, Evidence(self.tap.call, cotangents)

    def check_gradients(self, partial: bool) -> bool:
        """Whether they could be compared."""
        assert self.tap
        if blind_spot := self.tap.blind_spot:
            self.tap.take(partial=True)
            channel.not_compared(f"{blind_spot}, in {self.name}")
            return False
        with self._own_work("eager's gradients could not be computed"):
            got, evidence = self.replay_backward(partial)
            self._check(got, evidence, tensor_traits.of_gradients(got, evidence, self.tap.watched_in_vain()))
            return True
        return False

    def fail(self, outcome: Outcome, direction: Direction) -> NoReturn:
        tally = self.context.tally()
        right = tally.compared if direction == "forward" else tally.gradients
        channel.send(WrongCall(self.number, direction, right, self.graph, self._sizes_were_right))
        channel.finish(outcome)

    def _check(self, got: Results, evidence: Evidence, findings: Iterator[Finding]) -> None:
        job, call = self.context.job, evidence.call
        tolerance = rules.Tolerance(job.rtol, job.atol)
        with self.context.turns.running("eager", "compare"), self._own_work("the results could not be compared"):
            discrepancy = rules.first_mismatch(got, evidence, tolerance)
            if call.expected is not call.function:  # a scenario's reference speaks only for the values
                if discrepancy:
                    own = rules.first_mismatch(call.replay(call.function, evidence.cotangents), evidence, tolerance)
                    if own:
                        channel.finish(WrongInEager(own))
            else:
                discrepancy = discrepancy or python_state.first_mismatch(got, evidence) or self._first_fault(findings)
            if discrepancy:
                function = job.function or getattr(job.program, "function", None)  # a scenario signs with its name
                direction: Direction = "forward" if evidence.cotangents is None else "backward"
                self.fail(Mismatch(discrepancy, function or self.name), direction)
            if self.owed:
                rules.warn_if_empty(evidence.eager)

    def _first_fault(self, findings: Iterator[Finding]) -> Discrepancy | None:
        """Warns of the differences that torch intends, once for each function."""
        for discrepancy, intended, worth_a_warning in findings:
            if not intended or self.context.job.strict:
                return discrepancy
            if discrepancy.nature == "strides":
                channel.send(LaidOut(self.name, discrepancy.detail))
            if worth_a_warning and intended not in self.record.warned:
                self.record.warned.add(intended)
                channel.warn(f"{self.name}: {discrepancy.detail}. {intended}; --strict makes this a failure")
        return None

    @contextlib.contextmanager
    def _own_work(self, what: str) -> Iterator[None]:
        """An error here is ours. In the program's hands it would pass for the compiler's."""
        try:
            yield
        except CannotReplay as reason:
            self.leave_out(str(reason))
        except Exception as error:
            channel.doubt(f"{what} ({type(error).__name__}: {str(error).partition(chr(10))[0]})")
