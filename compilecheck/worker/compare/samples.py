"""Chooses the elements by which a large tensor is judged.

Every element is held against eager's. The costlier runs are then looked at only where the two differ most.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

_CHUNK = 1 << 23  # elements at a time, so that looking takes little memory


@dataclass(frozen=True)
class Sample:
    shape: tuple[int, ...]
    positions: torch.Tensor  # in the flattened tensor

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.element_size() == 1 and tensor.is_floating_point():  # float8 cannot be indexed
            return self.of(tensor.view(torch.uint8)).view(tensor.dtype)
        rest, indices = self.positions.to(tensor.device), []
        if tensor.is_contiguous():
            return tensor.view(-1)[rest]
        for size in reversed(self.shape):
            indices.append(rest % size)
            rest = rest // size
        return tensor[tuple(reversed(indices))]


def evenly(like: torch.Tensor, count: int) -> Sample:
    return Sample(tuple(like.shape), _every_so_often(like, count).cpu())


def _every_so_often(like: torch.Tensor, count: int) -> torch.Tensor:
    step = like.numel() // count | 1  # odd, so that it does not keep to one column
    return torch.arange(0, like.numel(), step, device=like.device)


def worst(got: torch.Tensor, eager: torch.Tensor, count: int) -> Sample:
    """An even sample, and from each of about `count` blocks the elements with the largest gap and relative gap."""
    block, found, start = max(1, got.numel() // count), [_every_so_often(got, count)], 0
    for ours, theirs in _chunks(got, eager):
        dtype = torch.float32 if got.is_floating_point() and got.element_size() <= 4 else torch.float64
        ours, theirs = ours.to(dtype), theirs.to(ours.device).to(dtype)
        same = (ours == theirs) | (ours.isnan() & theirs.isnan())
        gap = (ours - theirs).abs_().nan_to_num_(torch.inf, torch.inf).masked_fill_(same, 0)
        size = theirs.abs().nan_to_num_(0, 0)
        usual = size[:: size.numel() // 1024 | 1].median() + torch.finfo(dtype).tiny
        firsts = torch.arange(start, start + len(ours), block, device=got.device)
        for measure in (gap, gap / size.add_(usual)):
            blocks = torch.nn.functional.pad(measure, (0, -len(measure) % block), value=-1).view(-1, block)
            found.append(firsts + blocks.argmax(1))
        start += len(ours)
    return Sample(tuple(got.shape), torch.cat(found).cpu())  # only now is a GPU waited for


def _chunks(a: torch.Tensor, b: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    if a.numel() <= _CHUNK:
        yield a.flatten(), b.flatten()
    elif len(a) == 1:
        yield from _chunks(a[0], b[0])
    else:
        rows = max(1, _CHUNK // a[0].numel())
        for pair in zip(a.split(rows), b.split(rows)):
            yield from _chunks(*pair)
