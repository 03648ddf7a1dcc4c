"""Varies one example call in the ways that make a compiler generate other code."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from compilecheck.authoring import Case
from compilecheck.errors import suggest
from compilecheck.search.spread import ODD_VALUES, VARIATIONS
from compilecheck.worker.samples import memory
from compilecheck.worker.samples.resizing import MOST_ELEMENTS, Leaves, is_dense, refilled, resized

_SPECIAL = (math.inf, -math.inf, math.nan, 0.0, -0.0)
_MOST_OUTPUTS = 130  # a split into thousands takes minutes to compile, and shows no more


def rank_of(inputs: Any) -> int | None:
    """The number of dimensions of the first tensor, which is the one that is stretched."""
    return next((leaf.dim() for leaf in pytree.tree_leaves(inputs) if is_dense(leaf)), None)


def vary(case: Case, variation: str, stretch: int, axis: int, backward: bool) -> Case:
    """Raises what eager mode raises, if it accepts no form of the variation."""
    if variation not in VARIATIONS:
        raise ValueError(f"there is no variation '{variation}'. {suggest(variation, VARIATIONS)}")
    example = _Example(case)
    leaves, rank = example.leaves, rank_of(case.inputs)
    guesses: Iterable[Leaves] = [leaves]
    if stretch or variation in ("empty", "single"):
        if not rank:
            raise ValueError("the example has no dimension whose length could be changed")
        guesses = filter(example.has_valid_indices, _resized(leaves, variation, stretch, axis % rank))
    changes = {"special": _special, "extreme": _extreme, "noncontiguous": _every_other, "transposed": _transposed}
    with memory.capped() if stretch else contextlib.nullcontext():
        changed = example.accepted(guesses)
        if change := changes.get(variation):
            before = changed
            changed = example.accepted([[change(leaf) if is_dense(leaf) else leaf for leaf in changed]])
            if variation not in ODD_VALUES and example.tells_apart(before, changed):
                raise ValueError("eager mode itself gives other values for this layout")
        backward = backward and case.backward and example.differentiable(changed)
    inputs = example.inputs(changed, backward)
    options = case.compile_options | ({"dynamic": True} if variation == "dynamic" else {})
    if variation != "fused":
        return Case(case.fn, *inputs, backward=backward, reference=case.reference, **options)
    first = next((each for each in inputs if is_dense(each)), torch.ones(()))
    ones = torch.ones(first.shape[-1:], dtype=first.dtype, device=first.device)
    position = next((at for at, each in enumerate(inputs) if each is first), None)
    fn, reference = _fused(case.fn, position, axis), case.reference and _fused(case.reference, position, axis)
    fn(ones, *example.inputs(_copies(changed), False))  # eager mode must accept this too
    return Case(fn, ones, *inputs, backward=backward, reference=reference, **options)


class _Example:
    def __init__(self, case: Case) -> None:
        self.fn = case.fn
        self.leaves, self._structure = pytree.tree_flatten(case.inputs)

    def inputs(self, leaves: Leaves, backward: bool) -> Any:
        marked = [
            new.detach().requires_grad_(backward and old.requires_grad) if is_dense(new) else new
            for old, new in zip(self.leaves, leaves)
        ]
        return pytree.tree_unflatten(marked, self._structure)

    def _outputs(self, leaves: Leaves, backward: bool) -> list[torch.Tensor]:
        result = self.fn(*self.inputs(_copies(leaves), backward))
        return [leaf for leaf in pytree.tree_leaves(result) if is_dense(leaf)]

    def accepted(self, guesses: Iterable[Leaves]) -> Leaves:
        """The first that eager mode accepts. One with finite results is preferred, since it shows more."""
        errors, overflowing = [], []
        for leaves in guesses:
            try:
                outputs = self._outputs(leaves, False)
            except Exception as error:
                if leaves is self.leaves or not memory.is_refusal(error):
                    errors.append(error)
                continue
            if leaves is not self.leaves and _is_huge(outputs):
                continue
            if all(output.element_size() == 1 or output.isfinite().all() for output in outputs):
                return leaves
            overflowing.append(leaves)
        if overflowing:
            return overflowing[0]
        raise errors[0] if errors else ValueError("at that length, the example has too many elements, or a bad index")

    def tells_apart(self, first: Leaves, second: Leaves) -> bool:
        """Whether the results are far apart, and not by chance. An operator may take one layout for granted."""
        one, again, other = (self._outputs(leaves, False) for leaves in (first, first, second))
        return any(_far_apart(a, c) and not _far_apart(a, b, 0) for a, b, c in zip(one, again, other))

    def has_valid_indices(self, leaves: Leaves) -> bool:
        """A GPU either trusts an index or dies of a bad one. The CPU says so, if it can run the example at all."""
        tensors = list(filter(is_dense, leaves))
        if not any(each.is_cuda and each.dtype in (torch.int64, torch.int32) for each in tensors):
            return True
        return self._runs_on_cpu(leaves) or not self._runs_on_cpu(self.leaves)

    def _runs_on_cpu(self, leaves: Leaves) -> bool:
        try:
            self._outputs([_for_cpu(leaf) if is_dense(leaf) else leaf for leaf in leaves], False)
        except Exception:
            return False
        return True

    def differentiable(self, leaves: Leaves) -> bool:
        try:
            outputs = [output for output in self._outputs(leaves, True) if output.requires_grad]
            torch.autograd.backward(outputs, [torch.ones_like(output) for output in outputs])
        except Exception:
            return False
        finally:
            if isinstance(self.fn, torch.nn.Module):
                self.fn.zero_grad()
        return bool(outputs)


def _far_apart(one: torch.Tensor, other: torch.Tensor, share: float = 0.25) -> bool:
    if not one.is_floating_point() or one.shape != other.shape:
        return False
    return bool((one.double() - other.double()).norm() > share * one.double().norm())


def _for_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """The CPU lacks some operators in half precision."""
    return tensor.cpu().float() if tensor.is_floating_point() else tensor.cpu()


def _is_huge(outputs: list[torch.Tensor]) -> bool:
    return len(outputs) > _MOST_OUTPUTS or sum(each.numel() for each in outputs) > 2 * MOST_ELEMENTS


def _copies(leaves: Leaves) -> Leaves:
    """For a call that may write to its arguments. A view keeps the rest of its storage, which some operators read."""
    return [
        leaf.new_empty(0).set_(leaf.untyped_storage().clone(), leaf.storage_offset(), leaf.shape, leaf.stride())
        if is_dense(leaf)
        else leaf
        for leaf in leaves
    ]


def _resized(leaves: Leaves, variation: str, stretch: int, axis: int) -> Iterator[Leaves]:
    if variation == "single":
        yield [refilled(leaf, [1] * leaf.dim()) if is_dense(leaf) else leaf for leaf in leaves]
    length = {"empty": 0, "single": 1}.get(variation, stretch)
    # Values near one come second: a long product of any others overflows.
    for ordinary, tame in zip(resized(leaves, axis, length), resized(leaves, axis, length, near_one=True)):
        yield from (ordinary, tame)


def _special(tensor: torch.Tensor) -> torch.Tensor:
    return _sprinkled(tensor, _SPECIAL) if tensor.is_floating_point() else tensor


def _extreme(tensor: torch.Tensor) -> torch.Tensor:
    """Values whose squares overflow or vanish, while their sums do not."""
    if not tensor.is_floating_point():
        return tensor
    huge = torch.finfo(tensor.dtype).max ** 0.6
    return _sprinkled(tensor, (huge, -0.7 * huge, 1 / huge, -0.7 / huge))


def _sprinkled(tensor: torch.Tensor, odd: tuple[float, ...]) -> torch.Tensor:
    values = torch.tensor(odd, dtype=tensor.dtype, device=tensor.device)
    planted = tensor.detach().flatten().clone()
    # Few enough that some rows of a reduction stay finite.
    count = min(len(planted), max(len(odd), len(planted) // 8))
    places = torch.randperm(len(planted), device=tensor.device)[:count]
    planted[places] = values[torch.randperm(max(count, len(values)), device=tensor.device)[:count] % len(values)]
    return planted.reshape(tensor.shape)


def _every_other(tensor: torch.Tensor) -> torch.Tensor:
    return torch.stack([tensor.detach(), torch.zeros_like(tensor)], -1)[..., 0]


def _transposed(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, stored with the first dimension innermost."""
    reverse = list(reversed(range(tensor.dim())))
    return tensor.detach().permute(reverse).contiguous().permute(reverse)


def _fused(fn: Callable[..., Any], position: int | None, axis: int) -> Callable[..., Any]:
    """Multiplying by ones changes no value, and the compiler cannot know that."""

    def summed(result: Any) -> Any:
        if isinstance(result, tuple | list):
            return [summed(each) for each in result]
        return result.sum(axis % result.dim()) if isinstance(result, torch.Tensor) and result.dim() else result

    def fused(ones: torch.Tensor, *inputs: Any) -> Any:
        return summed(fn(*[each * ones if at == position else each for at, each in enumerate(inputs)]))

    return fused
