"""Notes, while Inductor's code runs, all that its twin must not or cannot do again.

That is what each collective or custom operator got and gave, and the state in which each random operator found the
generators.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from compilecheck.worker.compare import generators
from compilecheck.worker.compare.context import is_capturing
from compilecheck.worker.compare.draws import name_of
from compilecheck.worker.compare.kernels import operators
from compilecheck.worker.compare.lending import address, written_arguments

SEEDS = "inductor_seeds"
SEED_RANGE = (-(2**63), 2**63 - 1)


@dataclass(eq=False)
class Exchange:
    """One call of a foreign operator. Its tensors are copies in main memory."""

    key: tuple[Any, ...]
    sent: list[torch.Tensor | None]  # None for an input of the graph, which no kernel has made
    result: Any = None
    written: list[Any] = field(default_factory=list)  # the arguments that it wrote to, as they were afterwards
    is_complete: bool = False


@dataclass
class KernelRun:
    before: generators.State
    after: generators.State = ()
    exchanges: list[Exchange] = field(default_factory=list)
    states: list[tuple[str, generators.State]] = field(default_factory=list)  # by the name of the random operator


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [each for each in pytree.tree_leaves(tree) if isinstance(each, torch.Tensor)]


def arguments_of(op: Any, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """In the schema's order, however they were passed."""
    named = dict(zip((each.name for each in op._schema.arguments), args)) | kwargs
    return tensors_in([named.get(each.name) for each in op._schema.arguments if not each.is_out])


def key_of(op: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """What stays the same when Inductor makes a collective work in place."""
    words = [each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, str)]
    return name_of(op), *sorted(words), *(tuple(each.shape) for each in arguments_of(op, args, kwargs))


def _saved(tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().to("cpu", copy=True), tree)


class Recorder(TorchDispatchMode):
    """It adds no wait to a collective, so the ranks keep their own pace. Its own errors only spoil the recording."""

    supports_higher_order_operators = True

    def __init__(self, unchanged: list[torch.Tensor]) -> None:
        """`unchanged` are the inputs of the graph that its kernels only read."""
        super().__init__()
        self.recording = KernelRun(generators.state())
        self.error: Exception | None = None
        self._unchanged = set(map(address, unchanged))
        self._awaited: list[tuple[Exchange, Any, set[Any]]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.error or is_capturing():
            return op(*args, **kwargs)
        exchange = self._quietly(self._before, op, args, kwargs)
        result = op(*args, **kwargs)
        self._quietly(self._after, op, args, kwargs, exchange, result)
        return result

    def _quietly(self, note: Any, *args: Any) -> Any:
        try:
            return note(*args)
        except Exception as error:
            self.error = error.with_traceback(None)
            return None

    def _before(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Exchange | None:
        if operators.is_foreign(op):
            if operators.is_wait(op):
                return None
            given = arguments_of(op, args, kwargs)
            sent = [None if address(each) in self._unchanged else _saved(each) for each in given]
            self.recording.exchanges.append(Exchange(key_of(op, args, kwargs), sent))
            return self.recording.exchanges[-1]
        if operators.uses_generator(op, args, kwargs):
            is_seeds = name_of(op) == "randint" and tuple(args[:2]) == SEED_RANGE
            name = SEEDS if is_seeds else name_of(operators.unwrapped(op, args)[0])
            self.recording.states.append((name, generators.state(kwargs.get("rng_state"))))
        return None

    def _after(self, op: Any, args: Any, kwargs: dict[str, Any], exchange: Exchange | None, result: Any) -> None:
        if exchange and "c10d" in op.namespace:
            self._awaited.append((exchange, result, {address(each) for each in tensors_in(result) if each.numel()}))
        elif exchange:
            exchange.result, exchange.written = _saved((result, written_arguments(op, args, kwargs)))
            exchange.is_complete = True
        elif operators.is_wait(op):
            self._arrived(address(args[0]))

    def _arrived(self, memory: Any) -> None:
        """One wait ends a collective, however many results it has. Kernels may overwrite them at once."""
        for awaited in [each for each in self._awaited if memory in each[2] or not each[2]]:
            exchange, result, _ = awaited
            exchange.result, exchange.is_complete = _saved(result), True
            self._awaited = [each for each in self._awaited if each is not awaited]
