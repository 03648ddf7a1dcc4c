"""The worker's processes.

    keeper ── warm parent ── monitor ── trial      (one monitor and trial for each job)
    keeper ── monitor ── trial                     (a fresh worker: torch is imported in the trial)

The keeper does nothing but wait, so that it can end the others whatever they are doing, and however
the controller died.
"""

import gc
import json
import os
import select
import shutil
import signal
import socket
import traceback
from collections.abc import Callable
from typing import Any

from compilecheck.worker.process import descendants, monitor


def main(fd: int, config_text: str) -> None:
    config = json.loads(config_text)
    link = socket.socket(fileno=fd)
    link.set_inheritable(False)
    descendants.adopt_orphans()
    pid = _spawn(lambda: _serve_once(link, config) if config["fresh"] else _serve_many(link, config))
    hangup = select.poll()
    hangup.register(link, select.POLLRDHUP)
    while not hangup.poll(200) and not os.waitpid(pid, os.WNOHANG)[0]:
        pass
    descendants.end_descendants()
    shutil.rmtree(config["scratch"], ignore_errors=True)
    os._exit(0)


def _spawn(work: Callable[[], None]) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    return pid


def _prepare(config: dict[str, Any]) -> None:
    if config["device"] is None:  # a job that imports what it needs
        return
    gc.disable()  # collecting during the imports costs a third of their time and frees nothing
    from compilecheck.worker.process import warm_up

    warm_up.prepare(config)
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


def _serve_once(link: socket.socket, config: dict[str, Any]) -> None:
    monitor.attend(link, config["scratch"], lambda: _prepare(config))


def _serve_many(link: socket.socket, config: dict[str, Any]) -> None:
    """Each message on `link` carries the socket of one job."""
    broken: Exception | None = None
    try:
        _prepare(config)
    except Exception as error:
        broken = error

    def check_prepared() -> None:
        if broken:
            raise broken

    def attend(fd: int) -> None:
        link.close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        monitor.attend(socket.socket(fileno=fd), config["scratch"], check_prepared)

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while fds := socket.recv_fds(link, 1, 1)[1]:
        _spawn(lambda: attend(fds[0]))
        os.close(fds[0])
