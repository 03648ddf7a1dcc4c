"""What one start of a program leaves in the compiler's caches, and what the next one finds there."""

from collections.abc import Mapping
from dataclasses import dataclass

from compilecheck.protocol.events import Event
from compilecheck.protocol.probes import CacheIn


@dataclass(frozen=True)
class KeepCaches(CacheIn):
    """Also report each look-up."""

    only_copies: bool = False  # the trial uses its usual caches, and copies the graphs that it adds to them
    is_timed: bool = False  # its compile time is reported, so it may use no kernel that another trial has built


@dataclass(frozen=True)
class LookedUp(Event):
    graph: str  # torch's own number for the compile, such as 0/1
    function: str
    cache: str  # AOTAutograd or Inductor
    state: str  # hit, miss, bypass or disabled
    key: str | None
    reason: str | None  # for a bypass
    parts: Mapping[str, str]  # the hash of each thing that the key is made of


@dataclass(frozen=True)
class LastCompile(Event):
    """Up to this call, a second start has to run to meet every graph."""

    keep = "latest"
    call: int
    until: float | None = None  # when the next call began, by the monotonic clock


@dataclass(frozen=True)
class RandomKernels(Event):
    """Their numbers can be repeated only from their graph, which cached code comes without."""
