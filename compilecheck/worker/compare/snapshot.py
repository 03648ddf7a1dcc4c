"""Lets a call be run again on copies of all the state that it can reach, leaving no trace."""

import contextlib
import operator
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd import forward_ad

from compilecheck.worker.compare import generators, lending, memory, mutable_objects, tripwire
from compilecheck.worker.compare.mutable_objects import Holder
from compilecheck.worker.compare.state_walk import GRAD, TANGENT, Walk
from compilecheck.worker.compare.surroundings import CannotReplay
from compilecheck.worker.compare.tensor_copies import Copier, is_discarded

_COPIES = 4  # that of the state, the one that a replay uses, and its results and gradients


def _default_generators() -> list[Any]:
    found = [*generators.defaults(), random.random.__self__]  # type: ignore[attr-defined]
    if "numpy" in sys.modules:
        found.append(sys.modules["numpy"].random.rand.__self__)
    return found


def _fill(holder: Holder, items: list[Any]) -> None:
    now = holder.read()
    # Untouched objects stay untouched: Dynamo guards on the versions of some.
    if len(now) != len(items) or any(map(operator.is_not, now, items)):
        holder.write(items)


def _swap(value: Any, copies: dict[int, Any]) -> Any:
    if id(value) not in copies and isinstance(value, tuple):
        items = [_swap(item, copies) for item in value]
        if any(a is not b for a, b in zip(items, value)):
            return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return copies.get(id(value), value)


def _to_lend(tensors: list[torch.Tensor]) -> dict[int, torch.Tensor]:
    """Tensors that share memory are all lent, or all copied."""
    copied = {lending.address(each) for each in tensors if not lending.may_be_lent(each)}
    return {id(each): each for each in tensors if lending.may_be_lent(each) and lending.address(each) not in copied}


class Snapshot:
    """The state under `roots` as it is now."""

    def __init__(self, roots: dict[str, Any], lends: bool = False) -> None:
        """If it `lends` them, large weights are not copied, and a replay that writes to one is stopped."""
        self.roots = roots
        walk = Walk(roots, tripwire.can_wait, restorable=True)
        self.originals, self.facts, self.keys, self.left = walk.tensors, walk.facts, walk.keys, walk.left
        self._untouchable = walk.untouchable
        tensors = list(walk.tensors.values())
        if any(map(is_discarded, tensors)):
            raise CannotReplay("freezing has discarded the weights that eager mode needs")
        if any(map(torch.nn.parameter.is_lazy, tensors)):
            raise CannotReplay("a lazy module gets its weights only in the first")
        self.lent = _to_lend(tensors) if lends else {}
        if not memory.is_ample(_COPIES * memory.gpu_bytes(each for each in tensors if id(each) not in self.lent)):
            raise MemoryError
        sources = filter(None, map(mutable_objects.of_generator, _default_generators()))
        self._contents = [
            (holder, holder.read()) for holder in (mutable_objects.of_dict(roots), *walk.holders, *sources)
        ]
        freeze = Copier()
        self._frozen = {id(each): each if id(each) in self.lent else freeze(each) for each in tensors}
        self._links = {id(tensor): (tensor.is_leaf, tensor.requires_grad) for tensor in walk.tensors.values()}

    def is_left(self, value: Any) -> bool:
        """Whether this is large data that was not copied."""
        return id(value) in self.left

    @contextlib.contextmanager
    def on_copies(self, widen: bool = False) -> Iterator[dict[str, torch.Tensor]]:
        """Put the state back as it was, with new tensors. Yields the leaves that take their gradients."""
        copier = Copier(widen)
        made = {key: copier.stand_in(each, *self._links[key], key in self.lent) for key, each in self._frozen.items()}
        copies: dict[int, Any] = {key: copy for key, (copy, _) in made.items()}
        for path, tensor in self.originals.items():
            if (grad := self.originals.get(path + GRAD)) is not None:
                copies[id(tensor)].grad = copies[id(grad)]
            vars(copies[id(tensor)]).update(
                {k: v for k, v in vars(tensor).items() if k not in vars(copies[id(tensor)])}
            )
        for path, tensor in self.originals.items() if forward_ad._current_level >= 0 else ():
            copy, tangent = copies[id(tensor)], self.originals.get(path + TANGENT)
            if tangent is not None and forward_ad.unpack_dual(copy).tangent is None:
                copies[id(tensor)] = forward_ad.make_dual(copy, copies[id(tangent)])
        unused = [data for data in self.left.values() if not tripwire.was_used(data)]
        copies |= {key: tripwire.Tripwire(data) for key, data in self.left.items()}
        touched: list[str] = []
        copies |= {key: tripwire.Untouchable(each, touched) for key, each in self._untouchable.items()}
        current = [(holder, holder.read()) for holder, _ in self._contents]
        try:
            for holder, items in self._contents:
                _fill(holder, [_swap(item, copies) for item in items])
            with lending.ReadOnly(self.lent.values()) if self.lent else contextlib.nullcontext():
                yield {path: made[id(each)][1] for path, each in self.originals.items() if self._links[id(each)][1]}
        finally:
            for holder, items in current:
                _fill(holder, items)
        if touched:  # and something swallowed the alarm
            raise CannotReplay(touched[0])
        if any(map(tripwire.was_used, unused)):
            raise tripwire.Touched
