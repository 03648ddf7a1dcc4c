"""Gathers the events of one process, in bounded memory however long it runs."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from compilecheck.frames import FATAL_LINE, signal_of
from compilecheck.protocol import messages
from compilecheck.protocol.attempt import Process, Spent
from compilecheck.protocol.events import Activity, Direction, Event, Joined, Ranked, Tally
from compilecheck.protocol.outcomes import Fault, Outcome
from compilecheck.worker import channel

_STACK_BYTES = 64 * 1024


class ProcessRecorder:
    """Only the first outcome counts, and an event that `keep`s only its latest value replaces the one before."""

    def __init__(self) -> None:
        self.pid = 0
        self.outcome: Outcome | None = None
        self.is_rank = False
        self.tally = Tally()
        self._unread = bytearray()
        self._events: list[Event] = []
        self._latest: dict[type[Event], Event] = {}
        self.activity = Activity()
        self._phase_since = 0.0
        self._spent: dict[tuple[str, Direction], float] = defaultdict(float)

    def feed(self, data: bytes) -> list[Event]:
        """The events that these bytes complete."""
        self._unread += data
        if b"\n" not in data:
            return []
        *lines, self._unread = self._unread.split(b"\n")
        return [self._record(line) for line in lines]

    def _record(self, line: bytearray) -> Event:
        try:
            event = messages.decode(line, Event)
        except messages.ProtocolError as error:
            event = Fault(channel.describe(error))
        if isinstance(event, Outcome):
            self.outcome = self.outcome or event  # nothing that follows may hide the first
        elif event.keep == "latest":
            self._latest[type(event)] = event
        else:
            self._events.append(event)
        if isinstance(event, Joined):
            self.pid = event.pid
        elif isinstance(event, Ranked):
            self.is_rank = True
        elif isinstance(event, Tally):
            self.tally = event
        elif isinstance(event, Activity):
            self._turn_to(event)
        return event

    def _turn_to(self, activity: Activity) -> None:
        before, self.activity = self.activity, activity
        if before.phase in ("compiled", "backward"):
            self._spent[before.stage, before.direction] += activity.since - before.since
        if activity.phase != before.phase:
            self._phase_since = activity.since

    def _stack(self, folder: str) -> str:
        file = Path(channel.stack_file(folder, self.pid))
        return file.read_text(errors="replace")[:_STACK_BYTES] if file.exists() else ""

    def crashed(self, folder: str) -> bool:
        return bool(FATAL_LINE.search(self._stack(folder)))

    def close(self, folder: str, now: float) -> Process:
        self._turn_to(replace(self.activity, since=now))
        stack = self._stack(folder)
        fatal = FATAL_LINE.search(stack)
        return Process(
            [*self._events, *self._latest.values(), *filter(None, [self.outcome])],
            stack,
            signal_of(fatal) if fatal else None,
            [Spent(stage, direction, seconds) for (stage, direction), seconds in self._spent.items()],
            now - (self._phase_since or now),
        )
