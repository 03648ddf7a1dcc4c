"""The worker's processes.

    keeper ── warm parent ── monitor ── trial      (one monitor and trial for each assignment)
    keeper ── monitor ── trial                     (a fresh worker: torch is imported in the trial)
    keeper ── tracers' parent ── tracer            (one for each trial whose writes are private)

The keeper does nothing but wait, so that it can end the others whatever they are doing, and however
the controller died.
"""

import functools
import gc
import os
import select
import shutil
import signal
import socket
import time
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

from compilecheck.protocol import messages
from compilecheck.protocol.events import Ended, Started
from compilecheck.protocol.jobs import Assignment, Startup
from compilecheck.protocol.outcomes import BrokenInstall
from compilecheck.worker import channel, descendants
from compilecheck.worker.process import monitor, seal, tasks
from compilecheck.worker.programs import ending
from compilecheck.worker.view import layout, sockets, tracer

if TYPE_CHECKING:
    from compilecheck.worker.devices.base import Device


def main(fd: int, startup_text: str) -> None:
    startup = messages.decode(startup_text, Startup)
    link = socket.socket(fileno=fd)
    link.set_inheritable(False)
    descendants.adopt_orphans()
    if startup.seal:  # in a child, because a sealed process could not remove the folders
        os.waitpid(_spawn(lambda: _keep(link, startup)), 0)
    else:
        _keep(link, startup)
    descendants.end_descendants()
    for folder in (layout.memory_stores_of(startup.scratch), startup.scratch):
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _keep(link: socket.socket, startup: Startup) -> None:
    """Until the controller hangs up, or no trial can be served any more."""
    if startup.seal:
        descendants.end_with_parent()
        seal.close(startup.seal, startup.scratch)
    listener = sockets.listen(startup.scratch, layout.TRACERS)
    trials = _spawn(lambda: _serve_trials(link, listener, startup))
    tracers = _spawn(lambda: _serve_tracers(link, listener))
    hangup = select.poll()
    hangup.register(link, select.POLLRDHUP)
    while not hangup.poll(200) and not os.waitpid(trials, os.WNOHANG)[0]:
        if os.waitpid(tracers, os.WNOHANG)[0]:
            tracers = _spawn(lambda: _serve_tracers(link, listener))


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
        assignment = messages.decode(lines.readline(), Assignment)
    if isinstance(prepared, BrokenInstall):
        channel.finish(prepared)
    task = assignment.task
    channel.send(
        Started(
            task.timeout,
            assignment.memory_limit,
            task.timeout_restarts,
            assignment.echo,
            task.writes.are_real,
            time.monotonic(),
        )
    )
    ending.prepare()
    outcome = tasks.run(assignment, prepared, folder)
    channel.send(Ended())
    channel.conclude(outcome)
    ending.leave(tidily=task.writes.are_real)


def _serve_trials(link: socket.socket, listener: socket.socket, startup: Startup) -> None:
    listener.close()
    if startup.fresh:
        _serve_once(link, startup)
    else:
        _serve_many(link, startup)


def _serve_tracers(link: socket.socket, listener: socket.socket) -> None:
    link.close()
    descendants.end_with_parent()
    tracer.serve(listener)


def _serve_once(link: socket.socket, startup: Startup) -> None:
    monitor.attend(link, startup.scratch, lambda link, folder: _obey(_prepare(startup), link, folder))


def _serve_many(link: socket.socket, startup: Startup) -> None:
    """Each message on `link` carries the socket of one assignment."""
    work = functools.partial(_obey, _prepare(startup))

    def attend(fd: int) -> None:
        link.close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        monitor.attend(socket.socket(fileno=fd), startup.scratch, work)

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while fds := socket.recv_fds(link, 1, 1)[1]:
        _spawn(lambda: attend(fds[0]))
        os.close(fds[0])
