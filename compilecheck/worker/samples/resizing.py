"""Changes the length of one dimension of an example. Which other arguments must follow is not known, so it guesses."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

MOST_ELEMENTS = 1 << 21

Leaves = list[Any]  # the flattened arguments of a call
_Follows = Callable[[torch.Tensor, int], bool]


def is_dense(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and not leaf.is_nested


def resized(leaves: Leaves, axis: int, length: int, near_one: bool = False) -> Iterator[Leaves]:
    """Guesses at arguments in which the first tensor has this length, the safest first."""
    main = next(filter(is_dense, leaves))
    old, from_end = main.shape[axis], axis - main.dim()
    rules: list[_Follows] = [
        lambda tensor, dim: dim - tensor.dim() == from_end and tensor.dtype == main.dtype,
        lambda tensor, dim: False,
    ]
    # Not every operator checks its arguments. One that is too long does less harm than one that is too short.
    rules = [lambda tensor, dim: tensor.dtype == main.dtype, *rules] if length > old else rules[::-1]
    # Index tensors follow last: lengthened, they would name a place twice, and leave the result undefined.
    rules += [
        lambda tensor, dim: dim - tensor.dim() == from_end,
        lambda tensor, dim: dim == axis,
    ]
    square = [length if size == old else size for size in main.shape]
    own = [length if dim == axis else size for dim, size in enumerate(main.shape)]
    tried = []
    for shape, follows in [*((own, rule) for rule in rules), (square, lambda tensor, dim: True)]:
        shapes = [shape if leaf is main else _followed(leaf, follows, old, length) for leaf in leaves]
        if shapes in tried or any(each and math.prod(each) > MOST_ELEMENTS for each in shapes):
            continue
        tried.append(shapes)
        changed = [leaf if to is None else refilled(leaf, to, near_one) for leaf, to in zip(leaves, shapes)]
        yield changed
        if old > 2:  # the length may be an argument too, as a layer norm's is; 0, 1 and 2 are more often dimensions
            yield [length if type(leaf) is int and leaf == old else leaf for leaf in changed]


def _followed(leaf: Any, follows: _Follows, old: int, length: int) -> list[int] | None:
    if not is_dense(leaf):
        return None
    return [length if size == old and follows(leaf, dim) else size for dim, size in enumerate(leaf.shape)]


def refilled(tensor: torch.Tensor, shape: list[int], near_one: bool = False) -> torch.Tensor:
    """New values from the range of the old ones, which the operator is known to accept."""
    if list(tensor.shape) == shape:
        return tensor
    known = tensor.detach().flatten()
    if not tensor.is_floating_point():
        known = known if len(known) else known.new_zeros(1)
        return known[torch.randint(len(known), shape, device=known.device)]
    known = known.double()[known.double().isfinite()]
    low, high = (0.99, 1.01) if near_one or not len(known) else (float(known.min()), float(known.max()))
    if low == high:
        low *= 0.5
    return (low + (high - low) * torch.rand(shape, dtype=torch.float64, device=known.device)).to(tensor.dtype)
