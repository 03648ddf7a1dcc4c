"""Delta debugging over a list, with candidates tried several at a time."""

from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")
# The position of the first candidate that still shows the failure, if any does.
FirstThatFails = Callable[[list[list[T]]], int | None]


def _candidates(items: list[T], size: int) -> Iterator[list[T]]:
    starts = range(0, len(items), size)
    if len(starts) > 2 and size > 1:
        yield from (items[start : start + size] for start in starts)
    for start in reversed(starts):  # later items depend on earlier ones more often than the reverse
        yield items[:start] + items[start + size :]


def shrink(items: list[T], first_that_fails: FirstThatFails[T]) -> list[T]:
    """A sublist that still fails, from which no single item can be dropped."""
    size = (len(items) + 1) // 2
    while items and size:
        candidates = list(_candidates(items, size))
        found = first_that_fails(candidates)
        if found is None:
            size = (size + 1) // 2 if size > 1 else 0
        else:
            items = candidates[found]
            size = min(size, (len(items) + 1) // 2)
    return items
