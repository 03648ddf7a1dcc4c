"""Runs one task in a child process, watches it and its own children, and answers with the attempt."""

import contextlib
import os
import select
import shutil
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NoReturn

from compilecheck.protocol import messages
from compilecheck.protocol.attempt import Attempt, Process
from compilecheck.protocol.events import Started
from compilecheck.protocol.outcomes import Fault, Finished
from compilecheck.worker import channel
from compilecheck.worker.process import descendants
from compilecheck.worker.process.recorder import Recorder

OUTPUT_BYTES = 64 * 1024  # the end of a trial's output that is kept
_TICK = 0.25
Work = Callable[[socket.socket, str], None]  # given the controller's socket and a private folder


def attend(link: socket.socket, scratch: str, work: Work) -> None:
    """Serve the one order that arrives on `link`. The controller cancels it by hanging up."""
    descendants.adopt_orphans()
    folder = tempfile.mkdtemp(dir=scratch)
    listener = socket.socket(socket.AF_UNIX)
    with channel.address_in(folder) as address:
        listener.bind(address)
    listener.listen(1024)
    output_in, output_out = os.pipe()
    pid = os.fork()
    if pid == 0:
        listener.close()
        os.close(output_in)
        _child(link, folder, output_out, work)
    os.close(output_out)
    try:
        link.sendall(messages.encode(_Watch(pid, folder, link, listener, output_in).run()))
    except ConnectionError:
        pass
    finally:
        descendants.end_descendants()
        shutil.rmtree(folder, ignore_errors=True)


def _child(link: socket.socket, folder: str, output: int, work: Work) -> NoReturn:
    try:
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")  # if memory runs out, the kernel should take the trial
        channel.connect(folder)
        work(link, folder)
    except BaseException as error:
        channel.finish(Fault(channel.describe(error)))
    finally:
        os._exit(0)


class _Watch:
    def __init__(self, pid: int, folder: str, link: socket.socket, listener: socket.socket, output_fd: int) -> None:
        self.pid, self.folder, self.link, self.listener = pid, folder, link, listener
        self.recorders: list[Recorder] = []  # the child connects first
        self.connected: dict[int, Recorder] = {}
        self.output = b""
        self.limits: Started | None = None
        self.started = 0.0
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
            if self._is_decided():  # tearing down a large process is not worth waiting for
                break
            done, status = os.waitpid(self.pid, os.WNOHANG)
            if done:
                exit_code = os.waitstatus_to_exitcode(status)
            elif now - checked >= _TICK:
                checked, stopped = now, self._limit_passed(now)
        deadline = time.monotonic() + _TICK  # a leftover child may write for ever
        while not stopped and self._pump(0) and time.monotonic() < deadline:
            pass
        if stopped == "timeout":
            self._ask_for_stacks()
        main, *others = [recorder.close(self.folder, now) for recorder in self.recorders] or [Process()]
        if exit_code and exit_code < 0:
            known = -exit_code in set(signal.Signals)
            main = replace(main, signal=signal.Signals(-exit_code).name if known else f"signal {-exit_code}")
        seconds = now - (self.started or now)
        return Attempt([main, *others], exit_code, stopped, seconds, self.output.decode(errors="replace"))

    def _is_decided(self) -> bool:
        outcomes = [recorder.outcome for recorder in self.recorders]
        return any(outcomes[:1]) or not all(isinstance(outcome, Finished | None) for outcome in outcomes)

    def _limit_passed(self, now: float) -> Literal["timeout", "memory"] | None:
        if self.limits is None:
            return None
        if now - self.started > self.limits.timeout:
            return "timeout"
        return "memory" if sum(descendants.descendants().values()) > self.limits.memory_limit else None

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
                self.connected.pop(fd, None)
                os.close(fd)
            elif fd in self.connected:
                for event in self.connected[fd].feed(data):
                    if isinstance(event, Started):
                        self.limits, self.started = event, time.monotonic()
            else:
                self.output = (self.output + data)[-OUTPUT_BYTES:]
        return bool(ready)
