"""Holds one run of compiled code against an eager replay on copies: a whole call, or one of Dynamo's graphs."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

import torch

from compilecheck.protocol.calls import EagerBackwardError, LaidOut, OtherError
from compilecheck.protocol.coverage import Level
from compilecheck.protocol.events import Direction
from compilecheck.protocol.faults import FindFault
from compilecheck.protocol.outcomes import (
    CompiledError,
    Discrepancy,
    MissingError,
    Outcome,
    UnreplayedError,
    WrongInEager,
)
from compilecheck.worker import channel
from compilecheck.worker.compare import (
    branches,
    generators,
    lost_changes,
    memory,
    printing,
    python_state,
    rules,
    tensor_traits,
)
from compilecheck.worker.compare.call_evidence import CallEvidence
from compilecheck.worker.compare.context import Context, Objection, Visit
from compilecheck.worker.compare.gradients import GradientFlow
from compilecheck.worker.compare.replay import Call
from compilecheck.worker.compare.results import Results, is_output
from compilecheck.worker.compare.schedule import CallRecord
from compilecheck.worker.compare.surroundings import CannotReplay, reason_for
from compilecheck.worker.compare.tensor_traits import TraitDifference
from compilecheck.worker.devices import redirect


class Comparison:
    """Its steps are `run_eager`, `running` the compiled code, `returned` or `raised`, and `check_gradients`.

    What a lower level objects to in the meantime is `held`. It is dropped if this level finds the same work right,
    because the caller then sees what eager mode gives. Otherwise it says how deep the fault lies, or stands by itself
    if this level could not judge. A step that fails leaves this level out, and never reaches the program.
    """

    def __init__(self, context: Context, level: Level, record: CallRecord, visit: Visit) -> None:
        self.context, self.level, self.record, self.visit = context, level, record, visit
        self.above: Comparison | None = context.current.comparison
        self.held: list[Objection] = []
        self.backward_code: list[str] = []  # the graphs that the present backward pass has run for it
        self.call: Call | None = None
        self.flow: GradientFlow | None = None
        self.eager_error: Exception | None = None
        self.passes_seen = 0
        self._evidence: CallEvidence | None = None
        self._raising_call: Call | None = None
        self._is_first = record.runs <= 1
        self._first_code, self._first_draws = len(visit.unchecked), len(visit.draws)

    @property
    def was_replayed(self) -> bool:
        return self._evidence is not None or self.eager_error is not None

    def run_eager(self, function: Any, reference: Any, args: Any, kwargs: dict[str, Any]) -> None:
        with self.context.turns.running("eager", "eager"), self._own_work(), memory.leaving_room():
            call = Call(function, reference, args, kwargs)
            try:
                evidence = CallEvidence(call, self.record.rounding)
                if reference:
                    call.replay(function, None)
            except Exception as error:
                if memory.has_run_out(error):
                    raise
                if _is_limit_of_eager_flex(error):
                    raise CannotReplay("eager flex attention cannot vectorise its score or mask function") from None
                self.eager_error, self._raising_call = error, call
            else:
                self.call, self._evidence = call, evidence

    def watch_gradients(self) -> None:
        if self.call and self.call.grad_enabled and torch._C._are_functorch_transforms_active():
            self._not_compared(f"gradients of {self.visit.name} under a transform of torch.func")
        elif self.call and self.call.grad_enabled:
            with self._own_work():
                self.flow = GradientFlow(self.call)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Surrounds the compiled code."""
        current = self.context.current
        current.comparison = self if self.was_replayed else self.above
        printed = self._evidence.eager.printed if self._evidence else ""
        try:
            with printing.compared_with(printed, self.visit.name, self.record.warned):
                yield
        finally:
            current.comparison = self.above

    def leave_out(self, reason: str) -> None:
        what = "whole calls" if self.level == "call" else "whole graphs"
        channel.not_compared(f"{what} of {self.visit.name}, because {reason}")

    def _not_compared(self, what: str) -> None:
        if not (self.above and self.above.level == "call"):  # which says so itself
            channel.not_compared(what)

    def raised(self, error: Exception) -> NoReturn:
        """The compiled code did. If eager's did likewise, the program gets the error."""
        if (eager := self.eager_error) is None:
            # Compiling traces the backward pass too, so an error of the program's own may show this early.
            kind = UnreplayedError if self._backward_raises() else CompiledError
            if call := self.call:
                self._try_branches(call, lambda: branches.raises_as(call, error), "raises this error")
            self.fail(kind(channel.describe(error)), "forward")
        if isinstance(error, type(eager)):
            self.visit.own_error = eager
            raise eager from None
        names = type(eager).__name__, type(error).__name__
        self.fail(OtherError(channel.describe(error), self.visit.name, *names), "forward")

    def _backward_raises(self) -> bool:
        if not (self._evidence and self._evidence.call.grad_enabled):
            return False
        call, eager = self._evidence.call, self._evidence.eager
        with self.context.turns.running("eager", "eager"):
            try:
                outputs = [path for path in filter(is_output, eager) if getattr(eager[path], "grad_fn", None)]
                call.replay(call.function, {path: torch.ones_like(eager[path]) for path in outputs})
            except (CannotReplay, Exception) as error:
                return not isinstance(error, CannotReplay)
        return False

    def fail(self, outcome: Outcome, direction: Direction) -> NoReturn:
        self.context.sustain(Objection(self.level, self.visit, direction, outcome))
        raise AssertionError("a failure ends the process")

    def returned(self, output: Any, disturbed: bool, on_entry: Callable[["Comparison"], None]) -> bool:
        """Whether it was compared, and right. If another thread's call `disturbed` the state, only outputs count."""
        if self.eager_error and not self.above:
            if call := self._raising_call:
                self._try_branches(call, lambda: branches.error_of(call) is None, "goes on without the error")
            self.fail(MissingError(channel.describe(self.eager_error)), "forward")
        finding, was_judged = None, False
        with redirect.suspended(), self._own_work():
            evidence, self._evidence = self._evidence, None  # backward needs none of its memory
            if evidence and self.context.compares:
                finding, was_judged = self._judge_call(output, evidence, disturbed, on_entry), True
            elif evidence and self.flow:  # an error in its backward pass can still be judged
                self.flow.attach(evidence.call.results(output), evidence.eager, lambda: on_entry(self))
            del evidence
        if finding or not (self.flow and self.flow.usable):
            self._forget_copies()
        if was_judged and not finding:
            self.context.check_off(self.visit, self._first_code, self.level)
            # A value that is saved wrongly shows only in the gradients.
            self.held = self.held if self.flow else []
            return True
        self._pass_on(finding, "forward", self.above)
        return False

    def _judge_call(
        self, output: Any, evidence: CallEvidence, disturbed: bool, on_entry: Callable[["Comparison"], None]
    ) -> Outcome | str | None:
        got = results = evidence.call.results(output)
        if disturbed:
            got = Results({path: value for path, value in results.items() if is_output(path)})
            channel.not_compared(f"the state after a call of {self.visit.name} that waited for another thread's call")
        with self.context.turns.running("eager", "eager"):
            evidence = evidence.drawing_as_compiled(generators.state(), self.visit.draws[self._first_draws :])
        finding = self._judge(got, evidence, tensor_traits.of_call(got, evidence))
        if self.flow and not finding:
            self.flow.attach(results, evidence.eager, lambda: on_entry(self))
        return finding

    def _pass_on(self, finding: Outcome | str | None, direction: Direction, above: "Comparison | None") -> None:
        """For work that this level has not found right. The highest level words a failure, the lowest places it."""
        objections, self.held = self.held, []
        if finding:
            failures = [each for each in objections if not isinstance(each.finding, str)]
            level = failures[0].level if failures else self.level
            own = Objection(level, self.visit, direction, finding)
            objections = [*objections, replace(own, level=self.level)] if isinstance(finding, str) else [own]
        for objection in objections:
            above.held.append(objection) if above else self.context.sustain(objection)

    def _forget_copies(self) -> None:
        if self.flow:
            self.flow.detach()
        self.call = self.flow = None

    def give_up_gradients(self, reason: str) -> None:
        self._not_compared(f"the gradients of whole calls of {self.visit.name}, because {reason}")
        self._forget_copies()
        self._pass_on(None, "backward", None)

    def before_backward(self) -> None:
        self.passes_seen += 1
        if self.flow:
            with self._own_work():
                self.flow.before_pass()

    def replay_backward(self, partial: bool) -> tuple[Results, CallEvidence]:
        """Raises eager's own error, if it has one."""
        assert self.flow
        cotangents, got = self.flow.take(partial)
        with self.context.turns.running("eager", "eager"):
            return got, CallEvidence(self.flow.call, self.record.rounding, cotangents)

    def check_gradients(self, partial: bool, above: "Comparison | None") -> bool:
        """Whether they were compared, and right."""
        finding, was_judged, is_sharp = None, False, True
        if self.flow and (blind_spot := self.flow.blind_spot):
            self.flow.take(partial=True)
            self._not_compared(f"{blind_spot}, in {self.visit.name}")
        elif self.flow and self.context.compares:
            with self._own_work():
                finding, is_sharp = self._judge_gradients(partial)
                was_judged = True
        if finding or not (self.flow and self.flow.usable):
            self._forget_copies()
        if was_judged and not finding:
            self.context.tallies.compared(self.backward_code, self.level)
            # Where a jump in ReLU's gradient may have excused a difference, the kernels were judged more sharply.
            self.held = [each for each in self.held if not is_sharp and each.direction == "backward"]
        self.backward_code = []
        self._pass_on(finding, "backward", above)
        return was_judged and not finding

    def _judge_gradients(self, partial: bool) -> tuple[Outcome | str | None, bool]:
        assert self.flow
        try:
            got, evidence = self.replay_backward(partial)
        except Exception as error:
            if memory.has_run_out(error) or self.above:
                raise
            return EagerBackwardError(channel.describe(error)), True
        findings = tensor_traits.of_gradients(got, evidence, self.flow.watched_in_vain())
        finding = self._judge(got, evidence, findings)
        with self.context.turns.running("eager", "compare"):
            return finding, not (self.held and evidence.allowed_much and evidence.jumps)

    def _judge(self, got: Results, evidence: CallEvidence, findings: Iterator[TraitDifference]) -> Outcome | str | None:
        context, call = self.context, evidence.call
        with context.turns.running("eager", "compare"):
            discrepancy = rules.first_mismatch(got, evidence, context.tolerance)
            if call.expected is call.function:
                discrepancy = discrepancy or python_state.first_mismatch(got, evidence) or self._first_fault(findings)
            elif discrepancy:  # a scenario's reference speaks only for the values
                own = evidence.of_the_function()
                if in_eager := rules.first_mismatch(own, evidence, context.tolerance):
                    channel.finish(WrongInEager(in_eager))
            if not discrepancy and not evidence.doubt and evidence.eager.other_distribution:
                discrepancy = Discrepancy("output", "values", evidence.eager.other_distribution)
            if self._is_first and not (discrepancy or self.above):
                rules.warn_if_empty(evidence.eager)
        if discrepancy and any(isinstance(probe, FindFault) for probe in context.job.probes):
            self._explain(discrepancy, got, evidence)
        return context.mismatch(discrepancy, self.visit) if discrepancy else evidence.doubt

    def _explain(self, discrepancy: Discrepancy, got: Results, evidence: CallEvidence) -> None:
        context, call = self.context, evidence.call
        self._try_branches(call, lambda: self._agrees(got, call, evidence), "gives the compiled results")
        if self.level != "call" or call.expected is not call.function or context.has_blamed_a_branch:
            return
        if discrepancy.nature == "contents":
            with context.turns.running("eager", "compare"), contextlib.suppress(Exception, CannotReplay):
                if blame := lost_changes.blame(discrepancy, got, evidence):
                    channel.send(blame)
        elif not (self.held or evidence.of_gradients):
            context.wrong_as_a_whole = call

    def _agrees(self, got: Results, call: Call, earlier: CallEvidence) -> bool:
        evidence = CallEvidence(call, {}, earlier.cotangents)
        findings = tensor_traits.of_call(got, evidence) if earlier.cotangents is None else iter(())
        differs = rules.first_mismatch(got, evidence, self.context.tolerance) or evidence.doubt
        return not (
            differs or python_state.first_mismatch(got, evidence) or any(not each.intended for each in findings)
        )

    def _try_branches(self, call: Call, does_as_compiled: Callable[[], bool], what: str) -> None:
        """For a call that has failed. A graph has no branches, and a scenario's reference has others."""
        if self.level == "call" and call.expected is call.function:
            with self.context.turns.running("eager", "compare"):
                if blame := branches.blame(call, does_as_compiled, what):
                    channel.send(blame)
                    self.context.has_blamed_a_branch = True

    def _first_fault(self, findings: Iterator[TraitDifference]) -> Discrepancy | None:
        """Warns of the differences that torch intends, once for each function."""
        for discrepancy, intended, worth_a_warning in findings:
            if not intended or (self.context.job.strict and not self.above):
                return discrepancy
            if self.above:
                continue
            if discrepancy.nature == "strides" and discrepancy.detail not in self.record.warned:
                self.record.warned.add(discrepancy.detail)
                channel.send(LaidOut(self.visit.name, discrepancy.detail, self.visit.number))
            # Most results of a graph are nothing that the program sees.
            if worth_a_warning and self.level == "call" and intended not in self.record.warned:
                self.record.warned.add(intended)
                channel.warn(f"{self.visit.name}: {discrepancy.detail}. {intended}; --strict makes this a failure")
        return None

    @contextlib.contextmanager
    def _own_work(self) -> Iterator[None]:
        """An error here is ours. In the program's hands it would pass for the compiler's."""
        with self.context.own_work(self.record):
            try:
                yield
            except (CannotReplay, Exception) as error:
                self.record.has_given_up = True
                self.record.is_too_large |= memory.has_run_out(error)
                self.leave_out(reason_for(error))
                self._evidence = None
                self._forget_copies()


def _is_limit_of_eager_flex(error: Exception) -> bool:
    """Only its eager form goes through vmap, which refuses some functions that are valid in the kernel."""
    return "vmap" in str(error) and "_higher_order_ops/flex_attention.py" in channel.describe(error)
