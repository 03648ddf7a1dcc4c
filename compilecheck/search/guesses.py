"""The patterns that every one of some sizes meets."""

import bisect
import functools
import math
from collections.abc import Iterator, Sequence

from compilecheck.search.patterns import Arc, Pattern, PowerOfTwo, Remainders, Tiles
from compilecheck.search.scale import roundest

_TILES = (4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512, 1024, 2048, 4096, 8192)
_LARGE_MODULI = sorted({100, 1000, *(odd << k for odd in (1, 3, 5) for k in range(3, 16) if odd << k > 32)})
_SET_MODULI = (*range(4, 17), 20, 24, 32, 64)
_MOST_RATIOS = 200  # while more fit, the sizes are too few to tell a product's factor


def _listed() -> Iterator[Pattern]:
    counts = [PowerOfTwo(), Arc(2), *(Arc(m, r) for m in (3, 4) for r in range(m)), Arc(8)]
    yield PowerOfTwo()
    yield from (Arc(m) for m in sorted({*range(2, 65), *_LARGE_MODULI}))
    yield from (Arc(m, r) for m in range(3, 17) for r in range(1, m))
    yield from (Tiles(tile, covering, count) for tile in _TILES for covering in (True, False) for count in counts)
    yield from (Arc(1 << bits, 0, 1 << bits - 1, power=2) for bits in (8, 16, 32))


_LISTED = [each for pattern in _listed() for each in (pattern, pattern.opposite())]


@functools.lru_cache(8192)
def _met_by(n: int) -> frozenset[int]:
    return frozenset(position for position, pattern in enumerate(_LISTED) if pattern(n))


def common(sizes: Sequence[int], others: Sequence[int]) -> Iterator[Pattern]:
    """Each is met by all of `sizes`. Where there is a choice, it leaves out as many of `others` as it can."""
    yield from (_LISTED[position] for position in sorted(frozenset.intersection(*map(_met_by, sizes))))
    for modulus in (*range(4, 33), *_LARGE_MODULI):
        yield from _tightest_arc(modulus, 1, sizes, others)
    for modulus in _SET_MODULI:
        allowed = frozenset(n % modulus for n in sizes)
        if 1 < len(allowed) < modulus - 1 and len(sizes) > len(allowed):
            yield Remainders(modulus, allowed)


def products(sizes: Sequence[int], others: Sequence[int], bits: int) -> Iterator[Pattern]:
    """Products that wrap in an integer of up to `bits` bits. They take long to find."""
    for factor in range(2, 128):
        yield from _tightest_arc(256, factor, sizes, others)
    ratios = _ratios_that_turn_negative(sizes, others)
    for modulus in (1 << each for each in (8, 16, 32) if each <= bits):
        for low, high in ratios[:8]:
            least, most = max(2, math.ceil(low * modulus)), math.ceil(high * modulus) - 1
            if least <= most:
                yield Arc(modulus, modulus // 2, modulus // 2, roundest(least, most))


def _tightest_arc(modulus: int, factor: int, sizes: Sequence[int], others: Sequence[int]) -> Iterator[Arc]:
    own = sorted({n * factor % modulus for n in sizes})
    if len(own) == modulus:
        return
    # Gap k ends at own[k]. A size beyond all of `sizes` counts for little, since an edge explains it too.
    left_out = [0.0] * len(own)
    for n in others:
        remainder = n * factor % modulus
        gap = bisect.bisect_left(own, remainder) % len(own)
        if own[gap] != remainder:
            left_out[gap] += 1 if sizes[0] < n < sizes[-1] else 0.01
    gap = max(range(len(own)), key=left_out.__getitem__)
    if left_out[gap]:
        yield Arc(modulus, own[gap], (own[gap - 1] - own[gap]) % modulus + 1, factor)


def _ratios_that_turn_negative(sizes: Sequence[int], others: Sequence[int]) -> list[tuple[float, float]]:
    """The spans of factor / modulus for which the product has its top bit set at `sizes`, and not at `others`."""
    spans = [(0.0, 1.0)]
    for n, start in sorted([*((n, 0.5) for n in sizes), *((n, 0.0) for n in others)]):
        if n <= 0:
            continue
        if sum(high - low for low, high in spans) * n > _MOST_RATIOS:
            return []
        cut = (
            (max(low, (turn + start) / n), min(high, (turn + start + 0.5) / n))
            for low, high in spans
            for turn in range(int(low * n), int(high * n) + 1)
        )
        spans = [(low, high) for low, high in cut if low < high]
    return spans
