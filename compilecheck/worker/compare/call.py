"""The highest level: a whole compiled call, against the program's own Python in eager mode on copies of its state.

Only this level sees Dynamo's mistakes. It runs only where running that Python again can do no harm.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import _StopRecomputationError

from compilecheck.protocol.events import EagerRan
from compilecheck.protocol.outcomes import UnreplayedError
from compilecheck.worker import channel
from compilecheck.worker.compare.backward import BackwardPasses
from compilecheck.worker.compare.comparison import Comparison
from compilecheck.worker.compare.context import Context, Visit, is_capturing, is_distributed, is_from_compiler
from compilecheck.worker.compare.replay import name_of, owner_of
from compilecheck.worker.compare.schedule import CallRecord, shape_of
from compilecheck.worker.devices import redirect
from compilecheck.worker.hooks import new_graphs


class _NewGraph(BaseException):
    """Stops a call that was not to be compared, before any of it has run."""


class _Restart(threading.local):
    is_wanted = False  # if the call that this thread is in turns out to need a new graph


class CallLevel:
    def __init__(self, context: Context, passes: BackwardPasses) -> None:
        self._context, self._passes, self._restart = context, passes, _Restart()

    def run(self, original: Any, compiled: Any, reference: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        context = self._context
        record = context.schedule.record_of(original)
        call = functools.partial(compiled, *args, **kwargs)

        def replay(comparison: Comparison) -> None:
            with context.device.watching_call():
                comparison.run_eager(original, reference, args, kwargs)
            context.forget_new_graphs()
            channel.send(EagerRan(comparison.eager_error is not None, context.device.call_is_on_cpu))

        context.forget_new_graphs()
        with context.visit(name_of(owner_of(original, args))) as visit:
            if not self._may_replay(visit, record):
                return self._run(Comparison(context, "call", record, visit), call, None, picked=False)
            with torch._C.DisableTorchFunction():
                shape = shape_of(pytree.tree_leaves((args, kwargs)))
            visit.sizes_were_right = shape in record.right_shapes
            picked = context.schedule.picks(record, visit.number, shape)
            try:
                output = self._run(Comparison(context, "call", record, visit), call, replay, picked)
            except _NewGraph:
                output = self._run(Comparison(context, "call", record, visit), call, replay, picked=True)
            if visit.checked:
                record.right_shapes.add(shape)
            return output

    def dynamo_compiles(self) -> None:
        """The first calls of every graph are compared, also when the schedule could not foresee one."""
        visit = self._context.current.visit
        if self._context.turns.mode != "compiled" or not visit:
            return
        if self._restart.is_wanted and new_graphs.nothing_ran_since(self._run_compiled.__code__):
            raise _NewGraph
        visit.graph = "new"

    def _may_replay(self, visit: Visit, record: CallRecord) -> bool:
        if not self._context.allows("call", record):
            return False
        if is_distributed():
            channel.not_compared("the Python around each graph, which may talk to other ranks")
        elif not visit.may_replay:
            channel.not_compared(f"a whole call of {visit.name}, because another thread's call was waiting for it")
        return visit.may_replay and not is_distributed()

    def _run(
        self, comparison: Comparison, call: Callable[[], Any], replay: Callable[[Comparison], None] | None, picked: bool
    ) -> Any:
        turns = self._context.turns
        if replay and picked:
            replay(comparison)
            comparison.watch_gradients()
        interruptions = turns.interruptions
        try:
            output = self._run_compiled(comparison, call, picked, may_restart=bool(replay) and not picked)
        except _StopRecomputationError:  # a checkpoint has what it needs, and the gradients will show if that is right
            raise
        except Exception as error:
            if error is comparison.visit.own_error:
                raise
            if replay and not picked:
                replay(comparison)
            if comparison.was_replayed:
                comparison.raised(error)
            if is_from_compiler(error):
                comparison.fail(UnreplayedError(channel.describe(error)), "forward")
            raise
        if comparison.was_replayed and turns.take():
            comparison.returned(output, turns.interruptions != interruptions, self._passes.enter)
            self._passes.await_gradients(comparison)
        return output

    def _run_compiled(self, comparison: Comparison, call: Callable[[], Any], picked: bool, may_restart: bool) -> Any:
        context = self._context
        is_guarded = (picked or context.job.role == "watched") and not is_capturing()
        self._restart.is_wanted = may_restart and context.job.role == "compared"
        context.device.guard_memory(is_guarded)
        try:
            with context.turns.running("compiled", "compiled"), redirect.suspended(), context.probes.watching():
                with comparison.running():
                    output = call()
                if is_guarded:
                    context.device.settle()
        finally:
            self._restart.is_wanted = False
        if context.count_new_graphs():
            comparison.record.got_new_graph(was_compared=picked)
        return output
