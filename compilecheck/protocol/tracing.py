"""What Dynamo made of the program's own compiled calls: graph breaks, recompiles, and functions that it left alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from compilecheck.protocol.events import Event
from compilecheck.protocol.messages import Message
from compilecheck.protocol.outcomes import UserLine

# What the new code does about the guard that failed: it accepts any value, or again only one.
Outlook = Literal["dynamic", "each value"]


@dataclass(frozen=True)
class Site(Message):
    exact: UserLine  # this may lie in a library
    user: UserLine | None  # the innermost line of the user's own that leads there


@dataclass(frozen=True)
class GraphBroke(Event):
    site: Site
    reason: str
    explanation: str = ""
    hints: Sequence[str] = ()
    skipped: str | None = None  # the function that runs in eager mode as a whole, because Dynamo could not resume


@dataclass(frozen=True)
class FailedGuard(Message):
    text: str
    subject: str | None = None  # what it tests, in the user's names
    before: str | None = None
    after: str | None = None


@dataclass(frozen=True)
class Recompiled(Event):
    keep = "all"
    site: Site
    guard: FailedGuard
    outlook: Outlook | None = None


@dataclass(frozen=True)
class HitRecompileLimit(Event):
    """Dynamo refused one more recompile, and ran the function in eager mode."""

    site: Site
    guard: FailedGuard


@dataclass(frozen=True)
class GaveNoGraph(Event):
    site: Site
    reason: str
