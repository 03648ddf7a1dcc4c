"""Sums up what a call gets and gives, so that two processes' calls can be held against each other."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from compilecheck.protocol.turns import Digest
from compilecheck.worker.compare.precision import most_rounding
from compilecheck.worker.compare.tensor_copies import is_plain

_SUMS, _CHUNK = 32, 1 << 20
_ADDRESS = re.compile(r"@\d+")  # in the path of a global or a closure's variable


def of_all(values: Mapping[str, Any], dtypes: Sequence[torch.dtype] = ()) -> dict[str, Digest]:
    """`dtypes` are those that the values may have been through."""
    tensors = {path: each for path, each in values.items() if isinstance(each, torch.Tensor) and is_plain(each)}
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return {steady(path): _of(each.detach(), dtypes) for path, each in tensors.items() if not each.is_meta}


def steady(path: str) -> str:
    return _ADDRESS.sub("", path)


def weights_for(tensor: torch.Tensor) -> torch.Tensor:
    """For a backward pass. Every build makes the same ones, which no random generator promises."""
    positions = torch.arange(tensor.numel(), device=tensor.device)
    return ((positions * 5 % 13 + 2) / 8).reshape(tensor.shape).to(tensor.dtype)


def _of(tensor: torch.Tensor, dtypes: Sequence[torch.dtype]) -> Digest:
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    sums, odd, first_row = torch.zeros(_SUMS, dtype=torch.float64, device="cpu"), 0, 0
    for chunk in real.flatten().split(_CHUNK):
        values = chunk.cpu().double()
        odd += int((~values.isfinite()).sum())
        rows = torch.nn.functional.pad(values.nan_to_num(0, 0, 0), (0, -len(values) % _SUMS)).view(-1, _SUMS)
        numbers = torch.arange(first_row, first_row := first_row + len(rows), device="cpu")
        scattered = (numbers * numbers % 65521 * 7919 % 65521).double() / 65521
        sums += torch.where(scattered < 0.5, 1 + scattered, -0.5 - scattered) @ rows
    form = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
    rounding = most_rounding(dtypes, real.dtype) if real.is_floating_point() else 0
    return Digest(f"{form} with {odd} not finite" if odd else form, sums.tolist(), rounding)
