"""The random numbers of Inductor's kernels, which are a function of a seed and a position: Philox 4x32, ten rounds."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch

from compilecheck.worker.compare import memory

_WORD = 0xFFFFFFFF
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_TO_UNIT = 4.6566127342e-10  # the largest factor that keeps 31 bits below 1 in float32
_CHUNK = {"cpu": 1 << 16, "cuda": 1 << 22}
_KEPT_BYTES = 2 << 30
_recent: dict["NodeNumbers", torch.Tensor] = {}  # every run of one comparison needs the same numbers


@dataclass(frozen=True)
class Cut:
    """The one use of some random numbers is to compare them with a threshold, as dropout does.

    In half precision, a kernel may round the numbers first, or the threshold, or both, or neither.
    """

    comparison: str  # gt, ge, lt or le
    threshold: float
    dtype: torch.dtype
    rounds_numbers: bool
    rounds_threshold: bool

    def settle(self, numbers: torch.Tensor) -> torch.Tensor:
        """Moves those near the threshold away from it, so that any precision gives the kernel's mask."""
        seen = numbers.to(self.dtype).float() if self.rounds_numbers else numbers
        limit = torch.tensor(self.threshold, dtype=self.dtype if self.rounds_threshold else torch.float32).item()
        is_above = seen > limit if self.comparison in ("gt", "le") else seen >= limit
        margin = 2 * torch.finfo(self.dtype).eps * abs(self.threshold) + 1e-6
        return torch.where(is_above, numbers.clamp(min=limit + margin), numbers.clamp(max=limit - margin))


@dataclass(frozen=True)
class NodeNumbers:
    """The numbers of one random node."""

    kind: Literal["rand", "randn", "randint"]
    seed: int
    count: int
    device: torch.device
    by_triton: bool  # Triton and C++ kernels make floats of the same bits in different ways
    bounds: tuple[int, int] = (0, 0)  # for randint
    cut: Cut | None = None

    def values(self) -> torch.Tensor:
        """Flat, in float32 or int64."""
        plain = replace(self, cut=None)
        values = _recent.pop(plain, None)
        if values is None:
            values = plain._generate()
        if memory.is_ample(_KEPT_BYTES * values.is_cuda):
            _recent[plain] = values
        while sum(each.nbytes for each in _recent.values()) > _KEPT_BYTES:
            del _recent[next(iter(_recent))]
        return self.cut.settle(values) if self.cut else values.clone()

    def _generate(self) -> torch.Tensor:
        dtype = torch.int64 if self.kind == "randint" else torch.float32
        values = torch.empty(self.count, dtype=dtype, device=self.device)
        chunk = _CHUNK[self.device.type]
        for start in range(0, self.count, chunk):
            positions = torch.arange(start, min(start + chunk, self.count), device=self.device)
            first, second = _words(self.seed if self.by_triton else self.seed & _WORD, positions)
            values[start : start + chunk] = self._from(first, second)
        return values

    def _from(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        if self.kind == "randint":
            low, high = self.bounds
            bits, span = first | (second << 32), high - low
            wrapped = (bits % span + (bits < 0) * (2**64 % span - span)) % span  # as if the bits had no sign
            return wrapped + low
        radius = self._unit(first)
        if self.kind == "rand":
            return radius
        angle = self._unit(second)
        if self.by_triton:
            return (-2 * radius.clamp(min=1e-7).log()).sqrt() * (2 * math.pi * angle).cos()
        return (-2 * (1 - radius).log().double()).sqrt() * (2 * math.pi * (1 - angle).double()).cos()

    def _unit(self, word: torch.Tensor) -> torch.Tensor:
        bits = torch.where(word >> 31 == 1, _WORD - word, word) if self.by_triton else word & (_WORD >> 1)
        return bits.float() * _TO_UNIT


def forget() -> None:
    _recent.clear()


def _words(seed: int, positions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The first two of the four 32-bit words at each position."""
    keys = (seed & _WORD, (seed >> 32) & _WORD)
    a = positions & _WORD
    b = c = d = torch.zeros_like(a)
    for _ in range(_ROUNDS):
        left, right = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = ((right >> 32) ^ b ^ keys[0]) & _WORD, right, ((left >> 32) ^ d ^ keys[1]) & _WORD, left
        keys = ((keys[0] + _KEY_STEPS[0]) & _WORD, (keys[1] + _KEY_STEPS[1]) & _WORD)
    return a, b & _WORD
