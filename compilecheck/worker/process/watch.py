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
from compilecheck.protocol.events import Ended, Started
from compilecheck.protocol.outcomes import Finished
from compilecheck.worker import channel
from compilecheck.worker.process import survivors
from compilecheck.worker.process.memory import MemoryWatch
from compilecheck.worker.process.recorder import ProcessRecorder
from compilecheck.worker.view import layout, outsiders

_OUTPUT_CHARS = 1 << 20  # the end of a trial's output that is kept, with room for a C++ compiler's error
_TICK = 0.25
_UNWINDING = 60  # seconds for a program that writes for real to end in
_RANK_GRACE = 3  # seconds of silence after which another rank is taken to be waiting for the one that failed


class Watch:
    """One poll loop over the controller's socket, the program's output, and a socket for each of its processes.

    `recorders[0]` is the child that we forked. The attempt is settled before anything is done to the processes, so
    neither a stack dump nor the unwinding can change its verdict. No limit applies until the child has sent `Started`.
    """

    def __init__(self, pid: int, folder: str, link: socket.socket, listener: socket.socket, output_fd: int) -> None:
        self.pid, self.folder, self.link, self.listener = pid, folder, link, listener
        self.recorders: list[ProcessRecorder] = []  # the child connects first
        self.connected: dict[int, ProcessRecorder] = {}
        self.output, self.unsent = "", ""
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.child_crashed = False
        self.ended = False  # by itself
        self.interruption: int | None = None  # the signal that the controller has passed on
        self.memory = MemoryWatch()
        self.limits: Started | None = None
        self.started = self.heard = self.printed = 0.0
        self.poller = select.poll()
        self.poller.register(link, select.POLLRDHUP)
        for fd in (listener.fileno(), output_fd):
            self.poller.register(fd, select.POLLIN)

    def run(self) -> Attempt:
        attempt = self._decide()
        if self.limits and self.limits.unwinds and attempt.stopped != "memory":
            self._let_it_unwind()
        if reason := layout.refusal(self.folder):
            return replace(attempt, stopped="refused", output=reason)
        if outsiders.STOPPED in self.output:
            return replace(attempt, stopped="refused", output=outsiders.ADVICE)
        return attempt

    def _decide(self) -> Attempt:
        checked, exit_code, stopped = 0.0, None, None
        while exit_code is None and not stopped and not self.interruption:
            hung_up = self.recorders and self.recorders[0] not in self.connected.values()  # it is about to exit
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
        if self.ended and not stopped:
            stopped, now = self._wait_for_children(), time.monotonic()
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

    def _wait_for_children(self) -> Literal["timeout", "memory"] | None:
        """Python leaves them running when it ends, and they may yet compile or save."""
        patience, main = survivors.Patience(), self.recorders[0]
        while isinstance(main.outcome, Finished) and patience.lasts_for(children := self._children()):
            self._listen_for(_TICK / 5)
            if self.interruption or self.child_crashed or any(each.outcome for each in self.recorders[1:]):
                break
            if passed := self._limit_passed(time.monotonic()):
                return passed if children.keys() & self._reporting() else None
        return None

    def _children(self) -> dict[int, survivors.State]:
        """Without the daemons, unless they have compiled something or may write for real."""
        assert self.limits
        reporting = self._reporting()
        return {
            pid: state
            for pid, state in survivors.living(reporting).items()
            if pid != self.pid and (state.session == self.pid or pid in reporting or self.limits.unwinds)
        }

    def _reporting(self) -> set[int]:
        return {each.pid for each in self.connected.values() if each.pid}

    def _let_it_unwind(self) -> None:
        """As after Ctrl-C. A process that waits in `channel.finish` interrupts itself when we hang up."""
        waiting = {each.pid for each in self.connected.values() if each.outcome}
        if self.interruption or not self.ended:
            foreground = survivors.in_foreground(survivors.living(self._reporting()), self.pid, waiting)
            survivors.send(self.interruption or signal.SIGINT, foreground)
        deadline, patience = time.monotonic() + _UNWINDING, survivors.Patience()
        while time.monotonic() < deadline and (living := survivors.living(self._reporting())):
            for fd in self.connected:
                with contextlib.suppress(OSError), socket.socket(fileno=os.dup(fd)) as connection:
                    connection.shutdown(socket.SHUT_WR)
            if not (patience.lasts_for(living) or living.keys() & {self.pid, *waiting}):
                break
            self._listen_for(_TICK / 5)
        if living := survivors.living(self._reporting()):
            survivors.send(signal.SIGTERM, living)
            self._listen_for(4 * _TICK)

    def _listen_for(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._pump(left)
        self._send_news()

    def _limit_passed(self, now: float) -> Literal["timeout", "memory"] | None:
        if self.limits is None:
            return None
        since = max(self.heard, self.printed) if self.limits.timeout_restarts else self.started
        if now - since > self.limits.timeout:
            return "timeout"
        return "memory" if self.memory.exceeds(self.limits.memory_limit) else None

    def _take_events(self, recorder: ProcessRecorder, data: bytes) -> None:
        self.heard = time.monotonic()
        for event in recorder.feed(data):
            if isinstance(event, Started):
                self.limits, self.started = event, time.monotonic()
                self.poller.modify(self.link, select.POLLRDHUP | select.POLLIN)  # the assignment has been read
            elif isinstance(event, Ended) and recorder is self.recorders[0]:
                self.ended = True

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
                    os.kill(recorder.pid, channel.DUMP_STACK)
        time.sleep(_TICK)

    def _hear_the_controller(self, happened: int) -> None:
        if happened != select.POLLIN:
            raise ConnectionError("cancelled")
        self.interruption = self.link.recv(1)[0]

    def _pump(self, wait: float) -> bool:
        ready = self.poller.poll(wait * 1000)
        for fd, happened in ready:
            if fd == self.link.fileno():
                self._hear_the_controller(happened)
            elif fd == self.listener.fileno():
                accepted = self.listener.accept()[0].detach()
                self.connected[accepted] = ProcessRecorder()
                self.recorders.append(self.connected[accepted])
                self.poller.register(accepted, select.POLLIN)
            elif not (data := os.read(fd, 1 << 20)):
                self.poller.unregister(fd)
                if (gone := self.connected.pop(fd, None)) and gone is not self.recorders[0]:
                    self.child_crashed |= gone.crashed(self.folder)
                os.close(fd)
            elif fd in self.connected:
                self._take_events(self.connected[fd], data)
            else:
                self._take_output(self.decoder.decode(data))
        return bool(ready)
