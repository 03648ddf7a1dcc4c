"""Tells whether the descendants of this process hold more memory than they may."""

import re
import time
from collections.abc import Mapping
from pathlib import Path

from compilecheck.worker import descendants

_MOST_TIME_SHARE = 0.1  # spent on exact counts, unless the processes grow


class MemoryWatch:
    """A page that several processes share counts once, as a data set does that forked loaders inherit.

    The sum of the resident sizes is cheap to read, and never too low. An exact count walks every page table, so it is
    made only when that sum is over the limit.
    """

    def __init__(self) -> None:
        self._counted_again = 0  # by that sum, at the last exact count
        self._stale_at = 0.0

    def exceeds(self, limit: int) -> bool:
        resident = descendants.descendants()
        total, started = sum(resident.values()), time.monotonic()
        if started > self._stale_at:  # a write to a shared page copies it, and no resident size shows that
            self._counted_again = 0
        if total - self._counted_again <= limit:
            return False
        exact = _shares(resident)
        if exact > limit:  # a process that ended during the count handed its share to those counted after it
            exact = _shares(descendants.descendants())
        self._counted_again = total - exact
        self._stale_at = started + (time.monotonic() - started) / _MOST_TIME_SHARE
        return exact > limit


def _shares(resident: Mapping[int, int]) -> int:
    total = 0
    for pid, size in resident.items():
        try:
            found = re.search(r"^Pss: +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
            total += int(found[1]) << 10 if found else 0
        except ProcessLookupError:
            continue
        except OSError:  # some sandboxes have no such file
            total += size if Path(f"/proc/{pid}").exists() else 0
    return total
