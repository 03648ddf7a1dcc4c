"""Where in a range of sizes to look."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

MOST_LISTED = 4096  # a longer range is represented by a sample


@dataclass(frozen=True)
class Scale:
    low: int
    high: int

    def position(self, n: float) -> float:
        """From 0 to 1. Bugs are as likely in each octave as in each equal part, so it is half of each."""
        offset, length, start = n - self.low, self.high - self.low + 1, max(self.low, 1)
        return (offset / length + math.log1p(offset / start) / math.log1p(length / start)) / 2

    def sample(self) -> list[int]:
        """All sizes of a short range. Of a long one, sizes with every sort of remainder from every part."""
        if self.high - self.low <= MOST_LISTED:
            return list(range(self.low, self.high + 1))
        chance, start = random.Random(0), max(self.low, 1)
        sizes = {*range(self.low, self.low + 512), *landmarks(self.low, self.high)}
        for _ in range(200):
            in_an_octave = self.low - start + int(start * ((self.high - self.low + start) / start) ** chance.random())
            for n in (in_an_octave, chance.randint(self.low, self.high)):
                sizes |= {n, n + 1, n + chance.randrange(128), *(n - n % 128 + side for side in (-1, 0, 1))}
                sizes |= {n - n % multiple for multiple in (11 * 13, 5 * 7 * 9, 840, 900, 3200, 1024)}
        return sorted(n for n in sizes if self.low <= n <= self.high)


def landmarks(low: int, high: int) -> list[int]:
    """Where bugs live, likeliest first: tiny sizes, and each power of two with its surroundings."""
    powers = [1 << k for k in range(2, max(high, 1).bit_length() + 1)]
    groups = [
        [low, high, 1, 0, 2, 3],
        [power + 1 for power in powers],
        powers,
        [power * 3 // 2 for power in powers],
        [power - 1 for power in powers],
    ]
    inner = [low + (high - low) * k // 8 for k in range(1, 8)]
    return [n for n in dict.fromkeys(itertools.chain(*groups, [10, 100, 1000], inner)) if low <= n <= high]


def roundest(low: int, high: int) -> int:
    """The number with the most trailing zero bits. Compilers put their limits at such numbers."""
    if low <= 0 <= high or low == high:
        return max(low, min(high, 0))
    if high < 0:
        return -roundest(-high, -low)
    shift = ((low - 1) ^ high).bit_length() - 1
    return high >> shift << shift


def halving(a: int, b: int) -> Iterator[int]:
    """Sizes between `a` and `b`, breadth first, each splitting its part at a round number."""
    parts = [(a, b)]
    for low, high in parts:
        if high - low < 2:
            continue
        if low >= 0 and high > 4 * (low + 1):  # over many octaves, halve the number of octaves
            middle = 1 << ((low + 1).bit_length() + high.bit_length() - 1) // 2
        else:
            quarter = (high - low) // 4
            middle = roundest(low + max(1, quarter), high - max(1, quarter))
        yield middle
        parts += [(low, middle), (middle, high)]
