"""Conditions on a size that repeat: remainders, numbers of tiles, powers of two, and products that wrap."""

import abc
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

_LEAST_COST = 9  # more than one edge, so that a threshold is always the first guess


class Pattern(abc.ABC):
    """To add a kind, subclass this as a frozen dataclass, and have `guesses` propose it."""

    @abc.abstractmethod
    def __call__(self, n: int) -> bool: ...

    @property
    @abc.abstractmethod
    def cost(self) -> float:
        """About how many bits it takes to say. What compilers often do is cheap."""

    @property
    def period(self) -> int:
        """A range must be a few times as long to show that the pattern repeats."""
        return 1

    @abc.abstractmethod
    def text(self, name: str) -> str: ...

    @abc.abstractmethod
    def opposite(self) -> "Pattern": ...

    def neighbours(self) -> Iterator["Pattern"]:
        """The same pattern with one of its numbers changed. Sizes must rule them out before it is stated."""
        return iter(())


@dataclass(frozen=True)
class PowerOfTwo(Pattern):
    holds: bool = True

    def __call__(self, n: int) -> bool:
        return (n > 0 and n & (n - 1) == 0) == self.holds

    @property
    def cost(self) -> float:
        return _LEAST_COST + 0.5

    def text(self, name: str) -> str:
        return f"{name} is {'a' if self.holds else 'not a'} power of two"

    def opposite(self) -> Pattern:
        return PowerOfTwo(not self.holds)


@dataclass(frozen=True)
class Arc(Pattern):
    """The remainder of `n ** power * factor` is one of `length` in a row from `first`, which may go on past zero."""

    modulus: int
    first: int = 0
    length: int = 1
    factor: int = 1
    power: int = 1

    def __call__(self, n: int) -> bool:
        return bool((n**self.power * self.factor - self.first) % self.modulus < self.length)

    @property
    def _is_product(self) -> bool:
        return (self.factor, self.power) != (1, 1)

    @property
    def cost(self) -> float:
        bits = math.log2(self.modulus)
        if self._is_product:
            is_sign = 2 * self.length == self.modulus and self.first % self.length == 0
            significant = math.log2(self.modulus // math.gcd(self.factor, self.modulus)) if self.factor > 1 else 0
            return _LEAST_COST + 6 + significant + (0 if is_sign else 1.5 * bits)
        cost = _LEAST_COST + _unusual(self.modulus)
        if self.length not in (1, self.modulus - 1):
            return cost + 1.5 * bits
        lone = self.first if self.length == 1 else (self.first - 1) % self.modulus
        return cost + (bits if lone else 0)

    @property
    def period(self) -> int:
        return 1 if self.power > 1 else self.modulus // self.factor

    def text(self, name: str) -> str:
        product = " * ".join([name] * self.power)
        if self.factor > 1:
            product += f" * {self.factor}"
        value = f"({product}) % {self.modulus}" if self._is_product else f"{name} % {self.modulus}"
        last = self.first + self.length - 1
        if self.length == self.modulus - 1 and (self.first or self.modulus > 2):
            return f"{value} != {(self.first - 1) % self.modulus}"
        if self.length == 1:
            return f"{value} == {self.first}"
        if self.first == 0:
            return f"{value} <= {last}"
        if last == self.modulus - 1:
            return f"{value} >= {self.first}"
        if last < self.modulus:
            return f"{self.first} <= {value} <= {last}"
        return f"not {self.opposite().text(name)}"

    def opposite(self) -> Pattern:
        return replace(self, first=(self.first + self.length) % self.modulus, length=self.modulus - self.length)

    def neighbours(self) -> Iterator[Pattern]:
        for step in (sign << k for k in reversed(range(self.modulus.bit_length() - 1)) for sign in (1, -1)):
            if 0 < self.length + step < self.modulus and self.modulus <= 1 << 16:
                yield replace(self, length=self.length + step)
                yield replace(self, length=self.length + step, first=(self.first - step) % self.modulus)
            if self.factor > 1 and 1 < self.factor + step < self.modulus:
                yield replace(self, factor=self.factor + step)


@dataclass(frozen=True)
class Remainders(Pattern):
    modulus: int
    allowed: frozenset[int]

    def __call__(self, n: int) -> bool:
        return n % self.modulus in self.allowed

    @property
    def cost(self) -> float:
        return _LEAST_COST + 4 + _unusual(self.modulus) + math.log2(math.comb(self.modulus, len(self.allowed)))

    @property
    def period(self) -> int:
        return self.modulus

    def text(self, name: str) -> str:
        others = set(range(self.modulus)) - self.allowed
        word, listed = ("not in", others) if len(others) < len(self.allowed) else ("in", set(self.allowed))
        return f"{name} % {self.modulus} {word} {tuple(sorted(listed))}"

    def opposite(self) -> Pattern:
        return Remainders(self.modulus, frozenset(range(self.modulus)) - self.allowed)

    def neighbours(self) -> Iterator[Pattern]:
        return (Remainders(self.modulus, self.allowed ^ {each}) for each in range(self.modulus))


@dataclass(frozen=True)
class Tiles(Pattern):
    """The number of tiles that cover the size, or of those that it fills, meets `count`."""

    tile: int
    covering: bool
    count: Pattern

    def __call__(self, n: int) -> bool:
        return self.count(-(-n // self.tile) if self.covering else n // self.tile)

    @property
    def cost(self) -> float:
        return self.count.cost + 4 + _unusual(self.tile)

    @property
    def period(self) -> int:
        return self.tile * max(2, self.count.period)

    def text(self, name: str) -> str:
        return self.count.text(f"ceil({name} / {self.tile})" if self.covering else f"({name} // {self.tile})")

    def opposite(self) -> Pattern:
        return replace(self, count=self.count.opposite())

    def neighbours(self) -> Iterator[Pattern]:
        yield replace(self, covering=not self.covering)
        yield from (replace(self, count=each) for each in self.count.neighbours())


def _unusual(modulus: int) -> float:
    """Compilers favour powers of two, and then their small multiples."""
    return math.log2(modulus // (modulus & -modulus))
