"""All that one attempt saw, before any judgement."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from compilecheck.protocol.events import Activity, Direction, EagerRan, Event, Ranked, Tally
from compilecheck.protocol.messages import Message
from compilecheck.protocol.outcomes import Finished, Outcome

E = TypeVar("E", bound=Event)


@dataclass(frozen=True)
class News(Message):
    """Sent ahead of the attempt, for the user who is waiting."""

    calls: int
    compared: int
    stage: str  # of the compiler, or "runtime"
    printed: str  # since the last news, if the order asked for it


@dataclass(frozen=True)
class Spent(Message):
    """Time inside compiled calls, at one stage of the compiler or running its code."""

    stage: str
    direction: Direction
    seconds: float


@dataclass(frozen=True)
class Process(Message):
    events: Sequence[Event] = ()
    stack: str = ""  # Python's dump, if the process crashed or was stopped
    signal: str | None = None  # the name of the one that killed it
    spent: Sequence[Spent] = ()
    phase_seconds: float = 0  # how long it had been in its last phase

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    def last(self, kind: type[E]) -> E | None:
        for event in reversed(self.events):
            if isinstance(event, kind):
                return event
        return None

    @property
    def rank(self) -> int | None:
        return next((event.rank for event in self.all(Ranked)), None)

    @property
    def went_wrong(self) -> bool:
        return self.signal is not None or not isinstance(self.last(Outcome), Finished | None)

    @property
    def activity(self) -> Activity:
        return self.last(Activity) or Activity()

    @property
    def tally(self) -> Tally:
        return self.last(Tally) or Tally()

    @property
    def eager(self) -> EagerRan:
        return self.last(EagerRan) or EagerRan()


@dataclass(frozen=True)
class Attempt(Message):
    processes: Sequence[Process] = ()  # the program's own first
    exit_code: int | None = None
    # "lost": the worker died, or its machine did. "refused": it was not safe to start, and `output` says why.
    stopped: Literal["timeout", "memory", "lost", "refused"] | None = None
    seconds: float = 0
    output: str = ""  # the end of what the program printed

    def all(self, kind: type[E]) -> list[E]:
        return [event for process in self.processes for event in process.events if isinstance(event, kind)]

    def last(self, kind: type[E]) -> E | None:
        return next(reversed(self.all(kind)), None)

    @property
    def main(self) -> Process:
        return self.processes[0] if self.processes else Process()

    @property
    def decisive(self) -> Process:
        """The process whose end decides the attempt. What goes wrong in a child is never lost."""
        if len(self.processes) == 1:
            return self.main
        troubled = [each for each in self.processes[1:] if each.went_wrong]
        # When one rank crashes, the others only complain that it is gone.
        ended = next((each for each in self.processes if each.last(Outcome)), self.main)  # --calls ends any of them
        return min(troubled, key=lambda each: (not each.signal, each.rank or 0), default=ended)

    @property
    def outcome(self) -> Outcome | None:
        return self.decisive.last(Outcome)
