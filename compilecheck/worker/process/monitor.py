"""Runs one trial in a child process, watches it, and answers with the facts."""

import contextlib
import faulthandler
import json
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NoReturn

from compilecheck.worker import channel
from compilecheck.worker.process import descendants

OUTPUT_BYTES = 64 * 1024  # the end of a trial's output that is kept
_TICK = 0.25


def attend(link: socket.socket, scratch: str, prepare: Callable[[], None]) -> None:
    """Serve the one job that arrives on `link`. The controller cancels it by hanging up."""
    descendants.adopt_orphans()
    folder = tempfile.mkdtemp(dir=scratch)
    facts_in, facts_out = os.pipe()
    output_in, output_out = os.pipe()
    pid = os.fork()
    if pid == 0:
        os.close(facts_in)
        os.close(output_in)
        _child(link, folder, facts_out, output_out, prepare)
    os.close(facts_out)
    os.close(output_out)
    try:
        facts = _Watch(pid, link, facts_in, output_in).run()
        with contextlib.suppress(OSError), open(f"{folder}/stack", errors="replace") as file:
            facts["stack"] = file.read(OUTPUT_BYTES)
        link.sendall(json.dumps(facts).encode() + b"\n")
    except ConnectionError:
        pass
    finally:
        descendants.end_descendants()
        shutil.rmtree(folder, ignore_errors=True)


def _child(link: socket.socket, folder: str, facts: int, output: int, prepare: Callable[[], None]) -> NoReturn:
    try:
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")  # if memory runs out, the kernel should take the trial
        dump = os.open(f"{folder}/stack", os.O_WRONLY | os.O_CREAT)
        faulthandler.enable(dump, all_threads=False)
        faulthandler.register(signal.SIGUSR1, dump)
        try:
            prepare()
            broken = None
        except Exception as error:
            broken = channel.describe(error)
        channel.connect(facts)
        with link, link.makefile("rb") as requests:
            job = json.loads(requests.readline())
        if broken:
            channel.finish("broken_install", traceback=broken)
        if job["protocol"] != channel.PROTOCOL:
            raise RuntimeError(f"the controller speaks protocol {job['protocol']}, not {channel.PROTOCOL}")
        channel.state(started=time.monotonic(), timeout=job["timeout"], memory_limit=job["memory_limit"])

        from compilecheck.worker.process import tasks

        tasks.run(job, folder)
    except BaseException as error:
        channel.finish("fault", traceback=channel.describe(error))
    finally:
        sys.stdout.flush()
        os._exit(0)


class _Watch:
    def __init__(self, pid: int, link: socket.socket, facts_fd: int, output_fd: int) -> None:
        self.pid, self.link_fd, self.facts_fd, self.output_fd = pid, link.fileno(), facts_fd, output_fd
        self.facts: dict[str, Any] = {}
        self.unread, self.output = b"", b""
        self.open = {facts_fd, output_fd}
        self.poller = select.poll()
        self.poller.register(link, select.POLLRDHUP)
        for fd in self.open:
            self.poller.register(fd, select.POLLIN)

    def run(self) -> dict[str, Any]:
        checked = 0.0
        while True:
            self._pump(_TICK if self.facts_fd in self.open else 0.002)
            done, status = os.waitpid(self.pid, os.WNOHANG)
            now = time.monotonic()
            if done:
                self.facts["exit_code"] = os.waitstatus_to_exitcode(status)
                break
            if "outcome" in self.facts:  # tearing down a large process is not worth waiting for
                break
            if "started" in self.facts and now - checked >= _TICK:
                checked = now
                if self._stop_if_over_limit(now):
                    break
        deadline = time.monotonic() + _TICK  # a leftover child may write for ever
        while "stopped" not in self.facts and self._pump(0) and time.monotonic() < deadline:
            pass
        self.facts["seconds"] = now - self.facts.get("started", now)
        self.facts["phase_seconds"] = now - self.facts.get("phase_since", now)
        self.facts["output"] = self.output.decode(errors="replace")
        return self.facts

    def _stop_if_over_limit(self, now: float) -> bool:
        if now - self.facts["started"] > self.facts["timeout"]:
            # Decided before asking for the stack: if the dump crashes, this is still a timeout.
            self.facts["stopped"] = "timeout"
            os.kill(self.pid, signal.SIGUSR1)
            time.sleep(_TICK)
        elif sum(descendants.descendants().values()) > self.facts["memory_limit"]:
            self.facts["stopped"] = "memory"
        return "stopped" in self.facts

    def _pump(self, wait: float) -> bool:
        ready = self.poller.poll(wait * 1000)
        for fd, _ in ready:
            if fd == self.link_fd:
                raise ConnectionError("cancelled")
            data = os.read(fd, 1 << 16)
            if not data:
                self.poller.unregister(fd)
                self.open.discard(fd)
            elif fd == self.output_fd:
                self.output = (self.output + data)[-OUTPUT_BYTES:]
            else:
                *lines, self.unread = (self.unread + data).split(b"\n")
                for line in lines:
                    self._record(*json.loads(line))
        return bool(ready)

    def _record(self, verb: str, facts: dict[str, Any]) -> None:
        for name, value in facts.items():
            if verb == "set" or name not in self.facts:
                self.facts[name] = value
            else:
                self.facts[name] += value
