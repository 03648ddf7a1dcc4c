"""How much memory a program holds from step to step, and when that counts as growth."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from compilecheck.protocol.events import Event
from compilecheck.protocol.messages import Message
from compilecheck.protocol.outcomes import UserLine
from compilecheck.protocol.probes import Probe

Store = Literal["main", "gpu"]
STORES: tuple[Store, ...] = ("gpu", "main")
WINDOW = 6  # readings, which span the last two thirds of the steps
_LEAST_BYTES, _LEAST_PER_STEP = 2 << 20, 16 << 10  # a list of losses stays far below these
_SLOWEST = 1 / 3  # of the mean rate, between any two readings


@dataclass(frozen=True)
class ReadMemory(Probe):
    """Read the memory before just these calls, without any garbage, and then end the program."""

    calls: Sequence[int]


@dataclass(frozen=True)
class Reading(Message):
    call: int  # among the program's compiled calls
    step: int  # among those of one function, since anything was last compiled or given a new shape
    main: int  # bytes
    gpu: int


@dataclass(frozen=True)
class MemoryInUse(Event):
    """The readings of the longest run of steps so far."""

    keep = "latest"
    readings: Sequence[Reading]
    function: str
    caller: UserLine | None


def growth(readings: Sequence[Reading], store: Store) -> int:
    """As `rise`, if the readings have risen by enough to be worth another run."""
    return rise(readings, store) if readings and spread(readings[-WINDOW:], store) >= _LEAST_BYTES else 0


def rise(readings: Sequence[Reading], store: Store) -> int:
    """Bytes for each step, if the last readings all rise at about one rate, and else 0."""
    window = readings[-WINDOW:]
    if len(window) < WINDOW:
        return 0

    def rate(before: Reading, after: Reading) -> float:
        return (getattr(after, store) - getattr(before, store)) / max(1, after.step - before.step)

    mean = rate(window[0], window[-1])
    is_steady = all(rate(*pair) >= _SLOWEST * mean for pair in itertools.pairwise(window))
    return round(mean) if is_steady and mean >= _LEAST_PER_STEP else 0


def spread(readings: Sequence[Reading], store: Store) -> int:
    held = [getattr(each, store) for each in readings]
    return max(held) - min(held)
