"""Answers a twin's foreign and random operators from what was recorded as the kernels ran."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from compilecheck.worker.compare import generators, measures
from compilecheck.worker.compare.kernels import operators
from compilecheck.worker.compare.kernels.recorder import Exchange, KernelRun, arguments_of, key_of, tensors_in
from compilecheck.worker.compare.lending import written_arguments
from compilecheck.worker.compare.surroundings import CannotReplay

# Gets the operator's name, the number of the argument, what the kernels sent, and what the twin would send.
Sent = Callable[[str, torch.Tensor, torch.Tensor], None]


class Playback(TorchDispatchMode):
    def __init__(self, recording: KernelRun, order: list[Exchange], sent: Sent) -> None:
        """`order` holds the exchanges as the graph has them. The first run of a twin fills it."""
        super().__init__()
        self._recording, self._order, self._sent = recording, order, sent
        self._states, self._calls = list(recording.states), 0

    def state_for(self, operator: str) -> generators.State:
        for entry in self._states:
            if entry[0] == operator:
                self._states.remove(entry)
                return entry[1]
        raise CannotReplay(f"the random numbers of {operator} could not be repeated")

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        from torch._higher_order_ops import auto_functionalize

        name = op.__name__
        with self:
            if name.startswith("auto_functionalized"):  # it copies the arguments that the operator writes to
                return getattr(auto_functionalize, f"{name}_dense")(*args, **kwargs)
            if name == "with_effects":
                result = args[1](*args[2:], **kwargs)
                return (args[0], *result) if len(args[1]._schema.returns) > 1 else (args[0], result)
            if isinstance(op, torch._ops.OpOverload):
                return op(*args, **kwargs)
        raise CannotReplay(f"they call a custom operator through {name}")

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not operators.is_foreign(op):
            return op(*args, **kwargs)
        given = arguments_of(op, args, kwargs)
        if self._calls == len(self._order):
            self._order.append(self._closest(op, key_of(op, args, kwargs), given))
        exchange = self._order[self._calls]
        self._calls += 1
        written = tensors_in(written_arguments(op, args, kwargs))
        for number, (theirs, ours) in enumerate(zip(exchange.sent, given)):
            if theirs is not None and not any(ours is each for each in written):  # which may be a bare buffer
                self._sent(f"argument {number} of {op.namespace}.{exchange.key[0]} (call {self._calls})", theirs, ours)
        for target, value in zip(written, tensors_in(exchange.written or exchange.result)):
            target.copy_(value)
        return pytree.tree_map_only(torch.Tensor, torch.clone, exchange.result)

    def _closest(self, op: Any, key: tuple[Any, ...], given: list[torch.Tensor]) -> Exchange:
        """Inductor may reorder calls that do not depend on each other."""
        left = [each for each in self._recording.exchanges if each.key == key and each not in self._order]
        if not left or not all(each.is_complete for each in left):
            raise CannotReplay(f"what {op} gave the kernels could not be recorded")

        def distance(exchange: Exchange) -> float:
            pairs = [(a, b) for a, b in zip(exchange.sent, given) if a is not None and a.numel()]
            return sum(measures.norm(_start(a) - _start(b)) for a, b in pairs)

        return min(left, key=distance) if left[1:] else left[0]


def _start(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten()[:4096].cpu().double()
