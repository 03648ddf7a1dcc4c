"""Bounds the memory of a stretched example.

A result can grow with the cube of a length, and would then fill the machine before we could see its size.
"""

import contextlib
import os
import resource
from collections.abc import Iterator
from pathlib import Path

_ROOM = 1 << 30
_ROOM_PER_CORE = 16 << 20  # the stacks of threads that start meanwhile count too


@contextlib.contextmanager
def capped() -> Iterator[None]:
    """An allocation beyond the cap fails at once, with an error that `is_refusal` knows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    cap = used + _ROOM + _ROOM_PER_CORE * len(os.sched_getaffinity(0))
    resource.setrlimit(resource.RLIMIT_DATA, (cap if soft == resource.RLIM_INFINITY else min(cap, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def is_refusal(error: Exception) -> bool:
    return isinstance(error, MemoryError) or "allocate memory" in str(error) or "bad_alloc" in str(error)
