"""Chooses which variations of which examples to try, so that any first part of the list is well spread."""

import itertools
import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")
Point = dict[str, bool | int | float | str | None]

VARIATIONS = ("plain", "noncontiguous", "transposed", "dynamic", "special", "extreme", "empty", "single", "fused")
ODD_VALUES = ("special", "extreme")
FLOATS = ("float32", "bfloat16", "float16", "float64")
DTYPES = (*FLOATS, "int64", "int32", "int8", "uint8", "bool", "complex64")
# Around vector widths, block sizes, and the lengths at which Inductor splits a reduction or a scan.
LENGTHS = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 257, 1023, 1024, 1025, 4097, 8192, 8193)
_PATIENCE = 300  # repeats in a row, after which a subject has nothing new to give


@dataclass(frozen=True)
class Subject:
    """An operator, or a user's function at one point of its own parameters."""

    params: Point
    ranks: Sequence[int | None]  # of each sample's first tensor, if it has one
    differentiable: bool
    dtypes: Sequence[str] | None = None  # None where the example is the user's, whose dtype is theirs to choose
    resizable: bool = True
    takes_odd_values: bool = True


def spread(
    subjects: Sequence[Callable[[], Subject]], given: Mapping[str, Sequence[object]], seed: int, most_each: int
) -> Iterator[Point]:
    """The subjects take turns, and each is looked at only when its turn comes. `given` fixes some parameters."""
    turns = deque(
        itertools.islice(_points(subject, given, seed), most_each)
        for subject in _shuffled(subjects, random.Random(seed))
    )
    while turns:
        if (point := next(turns[0], None)) is None:
            turns.popleft()
        else:
            turns.rotate(-1)
            yield point


def _shuffled(items: Sequence[T], chance: random.Random) -> list[T]:
    return chance.sample(items, len(items))


def _points(look: Callable[[], Subject], given: Mapping[str, Sequence[object]], seed: int) -> Iterator[Point]:
    subject = look()
    if subject.dtypes is not None and not subject.dtypes:
        return
    # Seeded by the subject, so that an operator gets the same points alone as among all the others.
    chance = random.Random(f"{seed} {subject.params}")
    kinds = _shuffled([_samples, _longest, _stretched, _stretched, _reshaped, _reshaped, _odd, _odd], chance)
    seen, repeats = set(), 0
    for drawn in itertools.chain.from_iterable(zip(*(kind(subject, chance) for kind in kinds))):
        repeats += 1
        for values in itertools.product(*given.values()):
            point = _tidied(subject, drawn | dict(zip(given, values)))
            if point and (key := tuple(point.items())) not in seen:
                seen.add(key)
                repeats = 0
                yield point
        if repeats > _PATIENCE:
            return


def _tidied(subject: Subject, drawn: dict[str, Any]) -> Point | None:
    """One spelling for each distinct trial, or None for one that makes no sense."""
    dtype, variation = drawn["dtype"], drawn["variation"]
    rank = subject.ranks[drawn["sample"] % len(subject.ranks)]
    resizes = variation in ("empty", "single")
    if subject.dtypes and dtype in DTYPES and dtype not in subject.dtypes:
        return None
    if not (rank and subject.resizable) and (drawn["stretch"] or resizes):
        return None
    if not rank and variation == "noncontiguous":
        return None
    if (variation == "transposed" and (rank or 0) < 2) or (resizes and drawn["stretch"]):
        return None
    if variation in ODD_VALUES and (rank is None or dtype not in FLOATS or not subject.takes_odd_values):
        return None
    # The gradient at an infinity or a NaN is not defined.
    backward = drawn["backward"] and subject.differentiable and dtype in FLOATS and variation not in ODD_VALUES
    has_axis = rank and (drawn["stretch"] or resizes or variation == "fused")
    own = {"dtype": dtype, "sample": drawn["sample"]} if subject.dtypes else {}
    axis = drawn["axis"] % rank if rank and has_axis else 0
    return (
        subject.params | own | {"variation": variation, "stretch": drawn["stretch"], "axis": axis, "backward": backward}
    )


def _samples(subject: Subject, chance: random.Random) -> Iterator[dict[str, Any]]:
    """Each in turn, for ever, in the commonest dtype."""
    plain = {"dtype": (subject.dtypes or FLOATS)[0], "variation": "plain", "stretch": 0, "axis": 0, "backward": True}
    for sample in itertools.cycle(_shuffled(range(len(subject.ranks)), chance)):
        yield plain | {"sample": sample}


def _longest(subject: Subject, chance: random.Random) -> Iterator[dict[str, Any]]:
    """Along every axis of a sample, since only one of them may be the one that the operator works on."""
    for point in _samples(subject, chance):
        for axis in _shuffled(range(subject.ranks[point["sample"]] or 1), chance):
            yield point | {"stretch": LENGTHS[-1], "axis": axis}


def _reshaped(subject: Subject, chance: random.Random) -> Iterator[dict[str, Any]]:
    for point, variation in zip(_samples(subject, chance), itertools.cycle(_shuffled(VARIATIONS, chance))):
        dtypes = [each for each in subject.dtypes or FLOATS[:1] if each in FLOATS or variation not in ODD_VALUES]
        dtype = chance.choice(dtypes or FLOATS)
        yield point | {
            "variation": variation,
            "dtype": dtype,
            "axis": chance.randrange(60),
            "backward": chance.random() < 0.5,
        }


def _odd(subject: Subject, chance: random.Random) -> Iterator[dict[str, Any]]:
    """These get a share of their own, because torch's tests seldom give a compiled operator such values."""
    floats = [each for each in subject.dtypes or FLOATS[:1] if each in FLOATS] or FLOATS
    for point in _samples(subject, chance):
        yield point | {
            "variation": chance.choice(ODD_VALUES),
            "dtype": chance.choice(floats),
            "stretch": chance.choice([0, *LENGTHS[5:9]]),
            "axis": chance.randrange(60),
        }


def _stretched(subject: Subject, chance: random.Random) -> Iterator[dict[str, Any]]:
    for point in _reshaped(subject, chance):
        variation = "fused" if point["variation"] in ("empty", "single") else point["variation"]
        yield point | {"variation": variation, "stretch": chance.choice(LENGTHS)}
