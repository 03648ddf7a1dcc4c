"""The sizes that are likeliest to break a shape: at its edges, far from them, round and ragged."""

import random
from dataclasses import replace

from compilecheck.search.shapes import ALWAYS, Pattern, Shape

_PERIOD = 24  # most moduli that matter divide it
_OTHER_PERIOD = 35


def roundest(low: int, high: int) -> int:
    """The number with the most trailing zero bits. Compilers put their limits at such numbers."""
    if low <= 0 <= high or low == high:
        return max(low, min(high, 0))
    if high < 0:
        return -roundest(-high, -low)
    shift = ((low - 1) ^ high).bit_length() - 1
    return high >> shift << shift


class Challenger:
    def __init__(self, low: int, high: int) -> None:
        self._low, self._high = low, high
        self._random = random.Random(0)

    def against(self, shape: Shape, failures: int) -> list[int | None]:
        """`failures` is how many have been seen. Some of the sizes may be out of range, or tried already."""
        first = shape.first if shape.below is not None else self._low
        last = shape.last if shape.above is not None else self._high
        outside = shape.below if shape.below is not None else shape.above
        sizes = [
            *self._over(self._low, first - 1, shape.pattern, first),
            *self._over(first, last, shape.pattern, outside, is_inside=True),
            *self._over(last + 1, self._high, shape.pattern, last),
        ]
        # What stands alone may be one of a family: an exception, a lone failure, or a lone pass.
        sizes += [each for n in shape.exceptions for each in (n - 1, n + 1, 2 * n, n // 2, n + _PERIOD)]
        if shape.above is not None and failures <= 2:
            sizes += [shape.first * k for k in (2, 3, 4)]
        if shape.first == shape.last:
            sizes.append(shape.first * 3 // 4)
        if shape.below == self._low:
            sizes.append(self._low + _OTHER_PERIOD)
        return sizes

    def _over(self, a: int, b: int, pattern: Pattern, across: int | None, is_inside: bool = False) -> list[int | None]:
        """Sizes in one stretch of a shape. `across` is on the other side of its edge, if it has one."""
        if b - a < 6:
            return list(range(a, b + 1))
        near = a + 1 if is_inside or across == a - 1 else b - 1
        # What looks like an edge may repeat, so one size has the same remainders as the size across it.
        alike = ALWAYS if across is None else Pattern(_PERIOD, across % _PERIOD)
        is_odd = bool(across and across % 2)
        sizes = [near, roundest(a + 1, b - 1), self._somewhere(a, b, 0, 0.5, alike if is_odd else Pattern(2, 1))]
        # Multiples of every small number: all in one size where it fits.
        both = _PERIOD * _OTHER_PERIOD
        apart = (_PERIOD, _OTHER_PERIOD) if b - a >= _OTHER_PERIOD else (6, 5, 7)
        for factor in (both,) if b // both > a // both else apart:
            multiples = range(-(-a // factor) * factor, b + 1, factor)
            sizes += multiples[len(multiples) // 2 :][:1]
        if is_inside or not is_odd:
            sizes.append(self._somewhere(a, b, 0.3, 1, alike))
        if is_inside:
            sizes.append(a + 2)
        if pattern != ALWAYS:
            for each in (pattern, replace(pattern, holds=not pattern.holds)) if is_inside else (pattern,):
                sizes.append(each.nearest(a, 1, a, b))
                sizes += [self._somewhere(a, b, k / 3, (k + 1) / 3, each) for k in range(3)]
        return sizes

    def _somewhere(self, a: int, b: int, start: float, end: float, pattern: Pattern) -> int | None:
        """A random size that meets the pattern, in a part of the range on a logarithmic scale."""
        base = max(a, 1)
        drawn = a - base + int(base * ((b - a + base) / base) ** self._random.uniform(start, end))
        return pattern.nearest(drawn, 1, a, b) or pattern.nearest(drawn, -1, a, b)
