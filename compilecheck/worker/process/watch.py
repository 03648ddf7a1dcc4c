"""Watches the processes of one attempt until it is decided, or passes a limit."""

import codecs
import contextlib
import os
import select
import signal
import socket
import time
from dataclasses import replace
from typing import Literal

from compilecheck.protocol import messages
from compilecheck.protocol.attempt import Attempt, News, Process
from compilecheck.protocol.events import Started
from compilecheck.worker.process.memory import MemoryWatch
from compilecheck.worker.process.recorder import Recorder

_OUTPUT_CHARS = 1 << 20  # the end of a trial's output that is kept, with room for a C++ compiler's error
_TICK = 0.25
_RANK_GRACE = 3  # seconds of silence after which another rank is taken to be waiting for the one that failed


class Watch:
    def __init__(self, pid: int, folder: str, link: socket.socket, listener: socket.socket, output_fd: int) -> None:
        self.pid, self.folder, self.link, self.listener = pid, folder, link, listener
        self.recorders: list[Recorder] = []  # the child connects first
        self.connected: dict[int, Recorder] = {}
        self.output, self.unsent = "", ""
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.child_crashed = False
        self.memory = MemoryWatch()
        self.limits: Started | None = None
        self.started = self.heard = self.printed = 0.0
        self.poller = select.poll()
        self.poller.register(link, select.POLLRDHUP)
        for fd in (listener.fileno(), output_fd):
            self.poller.register(fd, select.POLLIN)

    def run(self) -> Attempt:
        checked, exit_code, stopped = 0.0, None, None
        while exit_code is None and not stopped:
            hung_up = self.recorders and self.recorders[0] not in self.connected.values()
            self._pump(0.002 if hung_up else _TICK)
            now = time.monotonic()
            if self._is_decided(now):  # tearing down a large process is not worth waiting for
                break
            done, status = os.waitpid(self.pid, os.WNOHANG)
            if done:
                exit_code = os.waitstatus_to_exitcode(status)
            elif now - checked >= _TICK:
                checked, stopped = now, self._limit_passed(now)
                self._send_news()
        deadline = time.monotonic() + _TICK  # a leftover child may write for ever
        while not stopped and self._pump(0) and time.monotonic() < deadline:
            pass
        if stopped and any(each.outcome for each in self.recorders):  # only the wait for other ranks ran out
            stopped = None
        if stopped == "timeout":
            self._ask_for_stacks()
        self._send_news()
        main, *others = [recorder.close(self.folder, now) for recorder in self.recorders] or [Process()]
        if exit_code and exit_code < 0:
            known = -exit_code in set(signal.Signals)
            main = replace(main, signal=signal.Signals(-exit_code).name if known else f"signal {-exit_code}")
        seconds = now - (self.started or now)
        return Attempt([main, *others], exit_code, stopped, seconds, self.output)

    def _is_decided(self, now: float) -> bool:
        if self.child_crashed or (self.recorders and self.recorders[0].outcome):
            return True
        ended = [each for each in self.recorders if each.outcome]
        if not any(each.is_rank for each in ended):
            return bool(ended)
        # The other ranks may be about to see the same failure.
        others = [each.activity for each in self.connected.values() if each.is_rank and not each.outcome]
        busy = any(each.phase in ("eager", "compare") or each.stage != "runtime" for each in others)
        return not others or (not busy and now - self.heard > _RANK_GRACE)

    def _limit_passed(self, now: float) -> Literal["timeout", "memory"] | None:
        if self.limits is None:
            return None
        if now - (max(self.heard, self.printed) if self.limits.patient else self.started) > self.limits.timeout:
            return "timeout"
        return "memory" if self.memory.exceeds(self.limits.memory_limit) else None

    def _take_output(self, text: str) -> None:
        self.output = (self.output + text)[-_OUTPUT_CHARS:]
        if self.limits and self.limits.echo:
            self.unsent += text
        # A spinner beside a compile that hangs is no progress.
        if all(each.activity.phase == "script" for each in self.connected.values()):
            self.printed = time.monotonic()

    def _send_news(self) -> None:
        tallies = [each.tally for each in self.recorders]
        stages = (each.activity.stage for each in self.connected.values() if each.activity.stage != "runtime")
        calls, compared = sum(each.calls for each in tallies), sum(each.compared for each in tallies)
        self.link.sendall(messages.encode(News(calls, compared, next(stages, "runtime"), self.unsent)))
        self.unsent = ""

    def _ask_for_stacks(self) -> None:
        """The verdict is settled by now: if a dump crashes its process, this is still a timeout."""
        for recorder in self.connected.values():
            if recorder.pid:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(recorder.pid, signal.SIGUSR1)
        time.sleep(_TICK)

    def _pump(self, wait: float) -> bool:
        ready = self.poller.poll(wait * 1000)
        for fd, _ in ready:
            if fd == self.link.fileno():
                raise ConnectionError("cancelled")
            if fd == self.listener.fileno():
                accepted = self.listener.accept()[0].detach()
                self.recorders.append(self.connected.setdefault(accepted, Recorder()))
                self.poller.register(accepted, select.POLLIN)
            elif not (data := os.read(fd, 1 << 20)):
                self.poller.unregister(fd)
                if (gone := self.connected.pop(fd, None)) and gone is not self.recorders[0]:
                    self.child_crashed |= gone.crashed(self.folder)
                os.close(fd)
            elif fd in self.connected:
                self.heard = time.monotonic()
                for event in self.connected[fd].feed(data):
                    if isinstance(event, Started):
                        self.limits, self.started = event, time.monotonic()
            else:
                self._take_output(self.decoder.decode(data))
        return bool(ready)
