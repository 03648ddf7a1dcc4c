"""The worker's processes.

    keeper ── warm parent ── monitor ── trial      (one monitor and trial for each order)
    keeper ── monitor ── trial                     (a fresh worker: torch is imported in the trial)

The keeper does nothing but wait, so that it can end the others whatever they are doing, and however
the controller died.
"""

import contextlib
import functools
import gc
import os
import select
import shutil
import signal
import socket
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

from compilecheck.protocol import messages
from compilecheck.protocol.events import Started
from compilecheck.protocol.jobs import Order, Startup
from compilecheck.protocol.outcomes import BrokenInstall
from compilecheck.worker import channel, descendants, private_folder
from compilecheck.worker.process import monitor, tasks

if TYPE_CHECKING:
    from compilecheck.worker.devices.base import Device


def main(fd: int, startup_text: str) -> None:
    startup = messages.decode(startup_text, Startup)
    link = socket.socket(fileno=fd)
    link.set_inheritable(False)
    descendants.adopt_orphans()
    pid = _spawn(lambda: _serve_once(link, startup) if startup.fresh else _serve_many(link, startup))
    hangup = select.poll()
    hangup.register(link, select.POLLRDHUP)
    while not hangup.poll(200) and not os.waitpid(pid, os.WNOHANG)[0]:
        pass
    descendants.end_descendants()
    shutil.rmtree(startup.scratch, ignore_errors=True)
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


def _prepare(startup: Startup) -> "Device | BrokenInstall | None":
    if startup.device is None:  # for a task that imports what it needs
        return None
    if startup.fresh:
        with contextlib.suppress(OSError):  # a job that needs it says so
            private_folder.leave_shared_mounts()
    gc.disable()  # collecting during the imports costs a third of their time and frees nothing
    try:
        from compilecheck.worker.process import warm_up

        device = warm_up.prepare(startup.device, startup.toolchain, startup.warms_up)
        if startup.op_db:
            from compilecheck.worker.samples import operators

            operators.load()
        return device
    except Exception as error:
        return BrokenInstall(channel.describe(error))
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()


def _obey(prepared: "Device | BrokenInstall | None", link: socket.socket, folder: str) -> None:
    with link, link.makefile("rb") as lines:
        order = messages.decode(lines.readline(), Order)
    if isinstance(prepared, BrokenInstall):
        channel.finish(prepared)
    channel.send(Started(order.task.timeout, order.memory_limit, order.task.patient, order.echo))
    channel.finish(tasks.run(order, prepared, folder))


def _serve_once(link: socket.socket, startup: Startup) -> None:
    monitor.attend(link, startup.scratch, lambda link, folder: _obey(_prepare(startup), link, folder))


def _serve_many(link: socket.socket, startup: Startup) -> None:
    """Each message on `link` carries the socket of one order."""
    work = functools.partial(_obey, _prepare(startup))

    def attend(fd: int) -> None:
        link.close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        monitor.attend(socket.socket(fileno=fd), startup.scratch, work)

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while fds := socket.recv_fds(link, 1, 1)[1]:
        _spawn(lambda: attend(fds[0]))
        os.close(fds[0])
