"""Decides which calls are compared, so that checking a long program costs only a small share of its time."""

import contextlib
import inspect
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from compilecheck.protocol.coverage import SkippedShapes
from compilecheck.protocol.jobs import Job
from compilecheck.worker import channel

_FIRST_CALLS = 3  # a CUDA graph is warmed up, then recorded, and only then replayed
_FREE_SECONDS = 5.0
_COSTLY_SECONDS = 10.0  # what takes so long to compare is guaranteed its first call only
_SHARE = 0.05
_FIRST_SHAPES = 32  # all of these are compared, and of the later ones those with a new trait
_TILE = 64  # vector widths and most tiles divide it
_ALIGNMENT = 16

# The sizes of a call's inputs, and their layouts and alignments.
Shape = tuple[tuple[int, ...], tuple[Any, ...]]


def shape_of(values: Iterable[Any], with_numbers: bool = False) -> Shape:
    """A graph gets its dynamic sizes as numbers. A function's numbers are more often counters."""
    sizes: list[int] = []
    layouts: list[Any] = []
    for value in values:
        if with_numbers and type(value) is int:
            sizes.append(value)
        elif type(value) is torch.Tensor and value.layout == torch.strided and not value.is_nested:
            sizes += value.shape
            order = None if value.is_contiguous() else tuple(sorted(range(value.dim()), key=value.stride))
            layouts.append((order, value.storage_offset() * value.element_size() % _ALIGNMENT == 0))
    return tuple(sizes), tuple(layouts)


def _traits(shape: Shape) -> set[Any]:
    """What generated code decides by: a size's remainder, and the power of two that it lies under."""
    sizes, layouts = shape
    traits: set[Any] = {layouts}
    for position, size in enumerate(sizes):
        traits.add((position, size % _TILE))
        traits.add((position, (size - 1).bit_length(), size % _TILE == 0))
    return traits


@dataclass
class CallRecord:
    """What is known of one compiled function or graph."""

    guaranteed: int = _FIRST_CALLS  # its next calls that are compared at any cost
    runs: int = 0
    spent: float = 0
    has_given_up: bool = False  # on some call, so the lower levels do not rely on it
    is_too_large: bool = False  # comparing it ran out of memory
    shapes: set[Shape] = field(default_factory=set)  # those that it has been given
    traits: set[Any] = field(default_factory=set)  # of the shapes that were compared
    right_shapes: set[Shape] = field(default_factory=set)
    warned: set[str] = field(default_factory=set)
    rounding: dict[Any, float] = field(default_factory=dict)
    is_charged: bool = False  # whether the latest call counts against its share of the time

    def got_new_graph(self, was_compared: bool) -> None:
        self.guaranteed = _FIRST_CALLS - was_compared


class Schedule:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._records: dict[Any, CallRecord] = {}
        self._sharing: set[int] = set()  # the records that have asked for a share of the time
        self._free = _FREE_SECONDS
        self._thinning_since = 0.0
        self._skipped: set[tuple[int, ...]] = set()

    def record_of(self, function: Any) -> CallRecord:
        """A function that is compiled again and again, or a method that is bound anew, keeps its record."""
        if inspect.ismethod(function):
            key = (id(function.__self__), id(function.__func__))
        else:
            key = (0, id(getattr(function, "__code__", function)))
        return self._records.get(key) or self._records.setdefault(key, CallRecord())

    def picks(self, record: CallRecord, number: int, shape: Shape, above: CallRecord | None = None) -> bool:
        """Ask once for each call. `above` is the record of a higher level that is comparing it."""
        if self._job.role != "compared":
            return False
        guaranteed, record.guaranteed = record.guaranteed > 0, max(0, record.guaranteed - 1)
        record.runs += 1
        is_unseen, record.is_charged = shape not in record.shapes, False
        record.shapes.add(shape)
        is_novel = is_unseen and (len(record.shapes) <= _FIRST_SHAPES or not _traits(shape) <= record.traits)
        if is_novel:
            record.traits |= _traits(shape)
        if number == self._job.suspect_call or record.runs == 1:
            return True
        if above and not above.has_given_up:
            return False
        if guaranteed or is_novel or self._job.every_call:
            return True
        record.is_charged = True
        if self._has_time_for(record):
            return True
        channel.not_compared("some calls, to keep the check fast (--every-call compares all)")
        if is_unseen:
            self._skipped.add(tuple(sorted(set(shape[0]))))  # so that the levels do not each count it
            channel.send(SkippedShapes(len(self._skipped)))
        return False

    def _has_time_for(self, record: CallRecord) -> bool:
        # Each function has a share of its own, or the first in a step would take all.
        self._sharing.add(id(record))
        share = _SHARE * (time.monotonic() - self._thinning_since) / len(self._sharing)
        return self._free > 0 or record.spent < share

    @contextlib.contextmanager
    def charging(self, record: CallRecord) -> Iterator[None]:
        """Surrounds our own work on a call."""
        start = time.monotonic()
        try:
            yield
        finally:
            now = time.monotonic()
            if now - start > _COSTLY_SECONDS:
                record.guaranteed = 0
            if record.is_charged and self._free > 0:
                self._free, self._thinning_since = self._free - (now - start), now
            elif record.is_charged:
                record.spent += now - start
