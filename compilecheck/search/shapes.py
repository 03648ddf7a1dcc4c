"""The shapes that a set of failing sizes can have, and which of them fit what was seen."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

_MODULI = (*range(2, 17), 24, 32, 48, 64, 128, 256, 512, 1024)
_MOST_EXCEPTIONS = 2


@dataclass(frozen=True)
class Pattern:
    """A condition that repeats along the sizes. With no modulus, it is about powers of two."""

    modulus: int | None = 1
    remainder: int = 0
    holds: bool = True

    def __call__(self, n: int) -> bool:
        met = n % self.modulus == self.remainder if self.modulus else n > 0 and n & (n - 1) == 0
        return met == self.holds

    @property
    def cost(self) -> float:
        if self.modulus is None:
            return 1.6
        usual = self.modulus & (self.modulus - 1) == 0
        return 0 if self.modulus == 1 else 1.5 + (0 if usual else 0.3) + (0.6 if self.remainder else 0)

    def text(self, name: str) -> str:
        if self.modulus is None:
            return f"{name} is {'' if self.holds else 'not '}a power of two"
        return "" if self.modulus == 1 else f"{name} % {self.modulus} {'==' if self.holds else '!='} {self.remainder}"

    def nearest(self, n: int, step: int, low: int, high: int) -> int | None:
        """The first size from `n` on, going by `step` (1 or -1), that meets the condition."""
        if self.modulus is None and self.holds:
            n = 1 << max(0, n - 1).bit_length() if step > 0 else 1 << n.bit_length() >> 1
        while low <= n <= high and not self(n):
            n += step
        return n if low <= n <= high else None


ALWAYS = Pattern()
_PATTERNS = [
    ALWAYS,
    Pattern(None),
    Pattern(None, holds=False),
    Pattern(2, 0, False),
    *(Pattern(m, 0, holds) for m in _MODULI for holds in (True, False) if m > 2 or holds),
    *(Pattern(m, r, holds) for m in (3, 4, 5, 6, 7, 8, 16, 32) for r in range(1, m) for holds in (True, False)),
]


@dataclass(frozen=True)
class Shape:
    """The sizes from `first` to `last` that meet `pattern` fail; the `exceptions` do the opposite."""

    pattern: Pattern
    first: int
    last: int
    below: int | None  # the nearest size that meets the pattern and does not fail, if any
    above: int | None
    exceptions: tuple[int, ...] = ()

    def fails(self, n: int) -> bool:
        inside = (self.below is None or n >= self.first) and (self.above is None or n <= self.last)
        return (inside and self.pattern(n)) != (n in self.exceptions)

    @property
    def cost(self) -> float:
        edges = (self.below is not None) + (self.above is not None)
        return self.pattern.cost + edges + 3 * len(self.exceptions)

    def text(self, name: str) -> str:
        if self.first == self.last:
            parts = [f"{name} == {self.first}"]
        elif self.below is not None and self.above is not None:
            parts = [f"{self.first} <= {name} <= {self.last}", self.pattern.text(name)]
        else:
            edge = f"{name} >= {self.first}" if self.below is not None else f"{name} <= {self.last}"
            parts = [edge if (self.below, self.above) != (None, None) else "", self.pattern.text(name)]
        text = " and ".join(filter(None, parts)) or f"every {name} tried"
        for word, wanted in (("and also", True), ("but not", False)):
            if sizes := [str(n) for n in self.exceptions if self.fails(n) == wanted]:
                text += f", {word} {', '.join(sizes)}"
        return text


def fitting(seen: Mapping[int, bool]) -> list[Shape]:
    """The shapes that no point contradicts, simplest first. `seen` says whether each size failed."""
    points = sorted(seen.items())
    shapes = [shape for pattern in _PATTERNS for shape in _fit(pattern, points)]
    return sorted(shapes, key=lambda shape: shape.cost)


def _fit(pattern: Pattern, points: list[tuple[int, bool]]) -> Iterator[Shape]:
    """The stretch of the pattern's own points that leaves the fewest exceptions."""
    own = [(n, failed) for n, failed in points if pattern(n)]
    best, best_score, start, score = None, 0, 0, 0
    for index, (_, failed) in enumerate(own):
        if score <= 0:
            start, score = index, 0
        score += 1 if failed else -1
        if score > best_score:
            best, best_score = (start, index), score
    if best is None:
        return
    first, last = own[best[0]][0], own[best[1]][0]
    exceptions = tuple(n for n, failed in points if failed != (first <= n <= last and pattern(n)))
    # An exception is only worth its words beside a well-supported rule.
    if len(exceptions) <= min(_MOST_EXCEPTIONS, best_score // 4):
        below = own[best[0] - 1][0] if best[0] else None
        above = own[best[1] + 1][0] if best[1] + 1 < len(own) else None
        yield Shape(pattern, first, last, below, above, exceptions)
