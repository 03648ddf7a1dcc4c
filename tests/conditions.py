"""Made-up conditions under which a size fails, and a size search over them."""

import itertools
import math
import random
from collections import Counter
from dataclasses import dataclass, field

from compilecheck.search import sizes
from compilecheck.search.answers import Answer

NO_VERDICT = ("flaky", "inconclusive", "invalid", "timeout")


class Formula:
    """A problem whose trials are a function from a size to `pass`, a status without a verdict, or a signature."""

    def __init__(self, label, width=2, limits=lambda size: []):
        self.label, self.width, self.limits = label, width, limits
        self.seen, self.rounds = {}, 0

    def try_all(self, wanted):
        self.seen |= {n: self.label(n) for n in wanted}
        self.rounds += math.ceil(len(wanted) / self.width)
        return wanted

    def try_some(self, wanted):
        return self.try_all(list(itertools.islice(wanted, self.width)))

    def failures(self):
        return [label for label in dict.fromkeys(self.seen.values()) if label not in ("pass", *NO_VERDICT)]

    def answer(self, size, failure):
        return {"pass": Answer.PASS, failure: Answer.SAME}.get(self.seen[size], Answer.UNKNOWN)

    def passes(self, size):
        return self.seen[size] == "pass"

    def rejects(self, size):
        return self.seen[size] == "invalid"


def as_function(text):
    """A condition or a stated rule, read as the Python that it nearly is."""
    text, _, added = text.partition(", and also ")
    text, _, removed = text.partition(", but not ")
    text = text.replace("every n tried", "True").replace(" is a power of two", " in POWERS")
    text = text.replace(" is not a power of two", " not in POWERS")
    names = {"ceil": math.ceil, "isqrt": math.isqrt, "gcd": math.gcd, "POWERS": {1 << k for k in range(40)}}
    return eval(f"lambda n: (bool({text}) or n in [{added}]) and n not in [{removed}]", names)


def _edge(dice, high):
    """Somewhere in the range, as likely in each octave as in each equal part, and round half of the time."""
    n = dice.choice([dice.randint(8, high * 3 // 4), int(8 * (high * 3 / 32) ** dice.random())])
    return dice.choice([n, 1 << n.bit_length() - 1])


def _window(dice, high, start=None):
    first = start or _edge(dice, high)
    return first, first + max(4, int(first * dice.uniform(0.15, 1)))


def _two_windows(dice, high):
    a, b = _window(dice, high, _edge(dice, high // 6))
    return "{} <= n <= {} or {} <= n <= {}".format(a, b, *_window(dice, high, dice.randint(b * 3 // 2, high * 3 // 4)))


def _set(dice, moduli):
    modulus = dice.choice(moduli)
    return f"n % {modulus} in {sorted(dice.sample(range(modulus), dice.randint(2, modulus // 2)))}"


def _wrap(dice, high):
    bits, periods = dice.choice([8, 16]), dice.uniform(3, 60)
    factor = dice.randrange(3, 64) if bits == 8 else max(3, int(65536 * periods / high))
    return f"n * {factor} % {1 << bits} >= {1 << bits - 1}"


def _divisor(dice):
    return f"n % {dice.choice([2, 3, 4, 5, 6, 7, 8, 16, 32, 64])} {dice.choice(['==', '!='])} 0"


def _tile(dice):
    return dice.choice([16, 32, 64, 128])


# Each kind is a function of dice and the top of the range. The search can state these.
KNOWN = {
    "threshold": lambda d, high: f"n {d.choice(['>', '<='])} {_edge(d, high)}",
    "window": lambda d, high: "{} <= n <= {}".format(*_window(d, high)),
    "divisor": lambda d, high: _divisor(d),
    "threshold and divisor": lambda d, high: f"n > {_edge(d, high)} and {_divisor(d)}",
    "threshold or divisor": lambda d, high: f"n <= {_edge(d, high)} or {_divisor(d)}",
    "power of two": lambda d, high: f"n >= {d.choice([1, 3, 16])} and n {d.choice(['in', 'not in'])} POWERS",
    "short tail": lambda d, high: f"n > {(tile := _tile(d))} and 0 < n % {tile} < {d.randint(3, 8)}",
    "two divisors": lambda d, high: f"n % {d.choice([4, 8, 16])} != 0 and n % {d.choice([3, 5, 7])} != 0",
    "set of remainders": lambda d, high: _set(d, [5, 6, 8, 12, 16]),
    "number of tiles": lambda d, high: (
        f"ceil(n / {_tile(d)}) % {d.choice([2, 3, 4])} {d.choice(['==', '!='])} {d.choice([0, 1])}"
    ),
    "two windows": _two_windows,
    "hole": lambda d, high: "n < {} or n > {}".format(*_window(d, high)),
    "product that wraps": _wrap,
}
# It has no words for most of these, and must then state nothing.
FOREIGN = {
    "three divisors": lambda d, high: " and ".join(f"n % {m} != 0" for m in d.sample([3, 4, 5, 7, 11], 3)),
    "bits set": lambda d, high: f"n.bit_count() {d.choice(['% 2 == 0', '== 2', '> 4', '<= 3'])}",
    "odd octave": lambda d, high: f"n.bit_length() % 2 == {d.choice([0, 1])}",
    "square": lambda d, high: f"isqrt(n) ** 2 {d.choice(['==', '!='])} n",
    "prime": lambda d, high: "n > 1 and all(n % k for k in range(2, isqrt(n) + 1))",
    "digits": lambda d, high: f"'{d.randint(1, 9)}' in str(n)",
    "hash": lambda d, high: f"(n * n * {d.randrange(1000, 9999)} + n) % 1009 < {d.randint(100, 900)}",
    "divisor that changes": lambda d, high: f"n % (8 if n < {_edge(d, high)} else {d.choice([3, 5, 16])}) != 0",
    "tail of an odd tile": lambda d, high: f"n % {d.choice([37, 56, 72, 112])} < {d.randint(3, 12)}",
    "half-empty padding": lambda d, high: f"n < {d.uniform(0.6, 0.9):.2f} * (1 << (n - 1).bit_length())",
    "tail and tiles": lambda d, high: f"n % {(tile := _tile(d))} > n // {tile}",
    "one bit of two": lambda d, high: f"(n >> {d.randint(0, 3)} ^ n >> {d.randint(4, 7)}) & 1",
    "growing stripes": lambda d, high: f"isqrt(n) % {d.choice([2, 3, 4])} == 0",
}


@dataclass
class Score:
    outcomes: Counter = field(default_factory=Counter)  # right, none or false
    tried: list = field(default_factory=list)
    false: list = field(default_factory=list)


def score(make, count, seed):
    """Searches `count` conditions, each from one of its failing sizes, and holds each rule against every size."""
    dice, result = random.Random(seed), Score()
    while len(result.tried) < count:
        high = dice.choice([512, 1024, 1024, 4096, 65536])
        condition = make(dice, high)
        fails = as_function(condition)
        if not (failing := list(filter(fails, range(1, high + 1)))):
            continue
        problem = Formula(lambda n, fails=fails: "bug" if fails(n) else "pass", dice.choice([1, 2, 2, 8]))
        found = sizes.search(problem, 1, high, own := dice.choice(failing))
        rule = found.regions[0].shape and found.regions[0].shape.text("n")
        is_right = rule and list(filter(as_function(rule), range(1, high + 1))) == failing
        result.outcomes["right" if is_right else "false" if rule else "none"] += 1
        result.tried.append(len(found.tried))
        if rule and not is_right:
            result.false.append(f"{condition} in 1:{high}, from {own}: {rule}")
    return result
