"""Counts the evidence for a pass, and tells which compiled code has run and which was compared."""

from collections.abc import Iterable
from dataclasses import replace

from compilecheck.protocol.coverage import CodeCompared, CodeRan, ComparedAt, Level
from compilecheck.protocol.events import Tally
from compilecheck.worker import channel


class Tallies:
    def __init__(self) -> None:
        self.now = Tally()
        self._ran: set[str] = set()
        self._compared: set[str] = set()

    def count(self, **more: int) -> None:
        self.now = replace(self.now, **{name: getattr(self.now, name) + n for name, n in more.items()})
        channel.send(self.now)

    def ran(self, code: str, function: str, is_cached: bool = False) -> None:
        """`code` names a compiled graph or package. There is no pass until some level has compared it."""
        if code not in self._ran:
            self._ran.add(code)
            channel.send(CodeRan(code, function, is_cached))

    def compared(self, codes: Iterable[str], level: Level) -> None:
        channel.send(ComparedAt(level))
        for code in set(codes) - self._compared:
            self._compared.add(code)
            channel.send(CodeCompared(code))
