"""Runs the program's backward passes, and has the gradients compared that went through compared calls."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from compilecheck.protocol.events import RanBackward
from compilecheck.protocol.faults import OutsideAutograd
from compilecheck.protocol.outcomes import CompiledError, UnreplayedError
from compilecheck.worker import channel
from compilecheck.worker.compare.comparison import Comparison
from compilecheck.worker.compare.context import Context, Objection, Visit, is_capturing, is_from_compiler
from compilecheck.worker.compare.surroundings import CannotReplay
from compilecheck.worker.compare.turns import in_backward_pass
from compilecheck.worker.devices import redirect

_PASSES_AWAITED = 3  # a result that the program only keeps must not slow every later backward pass


class BackwardPasses:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._followed: weakref.WeakSet[Comparison] = weakref.WeakSet()  # each lives as long as its autograd graph
        self._entered: dict[Comparison, bool] = {}  # by a backward pass, and whether that has ended
        self._number = 0  # of the latest pass
        self._went_through = False
        self._open = 0  # passes that are running
        self._objections: list[Objection] = []

    def await_gradients(self, comparison: Comparison) -> None:
        if comparison.flow:
            self._followed.add(comparison)

    def enter(self, comparison: Comparison) -> None:
        """A pass has reached a result of the comparison's call."""
        if comparison not in self._entered:
            self._entered[comparison] = False
            # Not when the next pass returns: a checkpoint runs one pass inside another.
            torch.autograd.Variable._execution_engine.queue_callback(lambda: self._entered.update({comparison: True}))
            self.went_through_compiled_code()

    def went_through_compiled_code(self) -> None:
        self._went_through = True
        channel.send(RanBackward())

    def checker(self, comparison: Comparison | None) -> Comparison | None:
        """The innermost comparison, from this one outwards, that is going to judge the present pass."""
        while comparison and comparison not in self._entered:
            comparison = comparison.above
        return comparison

    def count_gradients(self, visit: Visit) -> None:
        if visit.counted_pass != self._number:
            visit.counted_pass = self._number
            self._context.tallies.count(gradients=1)

    def sustain(self, objection: Objection) -> None:
        """Once the pass has returned. A search for the culprit needs the GPU's thread of autograd to be free."""
        if self._open:
            self._objections.append(objection)
        else:
            self._context.sustain(objection)

    def run(self, run: Callable[[], Any], wanted: Sequence[Any]) -> Any:
        """A partial pass asks only for the gradients of the `wanted` tensors."""
        context, partial = self._context, bool(wanted)
        # AOTAutograd traces a backward pass on fake tensors, in the middle of the program's call.
        if not context.is_program_running or torch._guards.active_fake_mode():
            with context.turns.lending_mode():
                return run()
        is_outermost, outer = context.is_idle, set(self._entered)
        self._number += is_outermost
        with redirect.suspended():
            self._note_cut_off(wanted)
            watched = self._prepare(is_outermost)
            try:
                with self._as_the_programs(is_outermost), self._sustaining_afterwards():
                    result = run()
                    if (watched or context.job.role == "watched") and not is_capturing():
                        context.device.settle()
            except Exception as error:
                self._raised(error, [each for each in self._entered if each not in outer], partial, is_outermost)
                raise
            self._check(partial, is_outermost)
        if self._went_through and is_outermost:
            context.early_end.after_backward()
        return result

    def _note_cut_off(self, wanted: Sequence[Any]) -> None:
        for comparison in sorted(self._followed, key=lambda each: each.level == "call"):  # a call has the better name
            if comparison.flow and (paths := comparison.flow.cut_off_among(wanted)):
                result = paths[0] if comparison.level == "call" else "a result"
                cause = (
                    f"The program asks for the gradient of {result} of {comparison.visit.name}, an intermediate value "
                    "that is outside the autograd graph of the other results, because a compiled graph is a single "
                    "step of autograd. Compile the parts before and after that value separately."
                )
                channel.send(OutsideAutograd(cause))
                if not comparison.above:
                    channel.warn(cause)

    @contextlib.contextmanager
    def _sustaining_afterwards(self) -> Iterator[None]:
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1
            while self._objections and not in_backward_pass():
                self._context.sustain(self._objections.pop(0))

    def _as_the_programs(self, is_outermost: bool) -> contextlib.AbstractContextManager[Any]:
        stack = contextlib.ExitStack()
        if is_outermost:
            stack.enter_context(channel.phase("backward"))
            stack.enter_context(self._context.probes.watching())
        else:
            stack.enter_context(self._context.turns.lending_mode())
        return stack

    def _turn(self, is_outermost: bool) -> contextlib.AbstractContextManager[Any]:
        """Inside a compiled call, the turn is this thread's already."""
        return self._context.turns.taken() if is_outermost else contextlib.nullcontext()

    def _prepare(self, is_outermost: bool) -> bool:
        """Whether any gradients are awaited."""
        watched = list(self._followed)
        is_traced = torch._dynamo.compiled_autograd.compiled_autograd_enabled
        if watched and (is_traced or is_capturing()):  # our hooks would become part of the pass
            for comparison in watched:
                comparison.give_up_gradients("the backward pass is itself compiled or captured")
            self._followed.clear()
            return False
        if is_outermost:
            self._context.device.guard_memory(bool(watched) or self._context.job.role == "watched")
        with self._turn(is_outermost and bool(watched)):
            for comparison in watched:
                comparison.before_backward()
                if comparison.passes_seen == _PASSES_AWAITED:
                    self._followed.discard(comparison)
        return bool(watched)

    def _check(self, partial: bool, is_outermost: bool) -> None:
        ended = [each for each, has_ended in list(self._entered.items()) if has_ended]
        with self._turn(is_outermost and bool(ended)):
            for comparison in sorted(ended, key=lambda each: each.level == "call"):  # a graph before its call
                del self._entered[comparison]
                self._followed.discard(comparison)
                if comparison.check_gradients(partial, self.checker(comparison.above)):
                    self.count_gradients(comparison.visit)

    def _raised(self, error: Exception, entered: list[Comparison], partial: bool, is_outermost: bool) -> None:
        for comparison in entered:
            del self._entered[comparison]
        if is_outermost and not entered and is_from_compiler(error):
            channel.finish(UnreplayedError(channel.describe(error), "backward"))
        if not (entered and is_outermost):
            return
        # A call covers its graphs, and only a call shows the errors of the program's own operators.
        covering = [each for each in entered if each.above not in entered]
        with self._context.turns.taken():
            try:
                for comparison in covering:
                    comparison.replay_backward(partial)  # raises eager's own error, if it has one
            except CannotReplay:
                channel.finish(UnreplayedError(channel.describe(error), "backward"))
            covering[-1].fail(CompiledError(channel.describe(error), "backward"), "backward")
