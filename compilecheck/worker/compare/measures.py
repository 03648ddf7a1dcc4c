"""Sizes of tensors, and of their differences, that NaN, infinity and mask values do not spoil."""

import functools

import torch

_SAMPLE = 1 << 16  # so many elements tell a tensor's typical size


def same(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a == b) | (a.isnan() & b.isnan())


def finite(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.nan_to_num(0, 0, 0)


def largest(tensor: torch.Tensor) -> float:
    return float(finite(tensor).abs().max())


def ordinary_largest(tensor: torch.Tensor) -> float:
    """The largest size, or 0 if a few huge values make that no measure of the rest."""
    top = largest(tensor)
    return top if top <= 1000 * typical(tensor) else 0


def norm(tensor: torch.Tensor) -> float:
    top = largest(tensor)  # scaled, so that squares neither overflow nor vanish
    return top and top * float((finite(tensor) / top).norm())


def gain(tensor: torch.Tensor, centre: torch.Tensor) -> float:
    """By what share `tensor` is a scaled `centre`. Rounding errors point every way, and so hardly add to this."""
    top = ordinary_largest(centre)
    unit = finite(centre) / (top or 1)
    return top and abs(float((finite(tensor - centre) * unit).sum() / unit.square().sum())) / top


def share_of_gain(tensor: torch.Tensor, centre: torch.Tensor) -> float:
    """How much of the difference lies along `centre`: 1 if `tensor` is a multiple of it."""
    distance = norm(tensor - centre)
    return distance and gain(tensor, centre) * norm(centre) / distance


def breadth(tensor: torch.Tensor) -> float:
    """How many elements make up its norm, in effect."""
    top = largest(tensor)
    squares = (finite(tensor) / (top or 1)).square()
    return top and float(squares.sum() ** 2 / squares.square().sum())


def noise(centre: torch.Tensor, others: list[torch.Tensor]) -> torch.Tensor:
    """How far correct runs stray from `centre`, at each element.

    Which element strays is luck, so each is allowed the worst. Only, the rounding of a few huge
    values must not excuse errors in all the ordinary ones.
    """
    if not others:
        return centre.new_zeros(())
    strays = functools.reduce(torch.maximum, (finite(other - centre).abs() for other in others))
    huge = centre.abs() > 1000 * typical(centre)
    return torch.where(huge, strays.max(), (strays * ~huge).max())


def typical(tensor: torch.Tensor) -> float:
    """The median size. Mask values such as -1e9 fill whole tensors, but are no measure of scale."""
    sizes = finite(tensor.flatten()[:: tensor.numel() // _SAMPLE | 1]).abs()
    if not sizes.numel():
        return 0.0
    top = sizes.max()
    ordinary = sizes.where((sizes > 0) & (sizes < top), torch.nan).nanmedian()
    return float(top.where(ordinary.isnan(), ordinary))
