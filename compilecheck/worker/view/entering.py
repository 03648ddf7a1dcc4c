"""Puts the calling thread into a view, with all that it starts from then on. There is no way back."""

import contextlib
import os
import socket
import threading

from compilecheck.worker.view import filters, kernel, landlock, sockets
from compilecheck.worker.view.layout import DEVICE_FOLDERS, JOINING, TRACERS, Layout

_SET_TRACER = 0x59616D61


def start(layout: Layout) -> None:
    """Enters a new view. Raises OSError if this machine cannot give one."""
    if not kernel.IS_SUPPORTED:
        raise OSError(f"{os.uname().machine} processors are not supported")
    with sockets.connect(os.path.dirname(layout.trial), TRACERS) as link:
        sockets.send(link, layout.trial)
        _enter(link, layout)


def join(trial: str) -> None:
    """Enters the view of a trial that is running. Raises OSError if that is out of reach."""
    with sockets.connect(trial, JOINING) as link:
        _enter(link, Layout.load(trial))


def _enter(link: socket.socket, layout: Layout) -> None:
    tracer = sockets.receive(link)
    with contextlib.suppress(OSError):  # only a kernel with Yama wants to be asked
        kernel.system_call("prctl", _SET_TRACER, tracer)
    filters.give_up_new_privileges()
    sockets.send(link, threading.get_native_id())
    if problem := sockets.receive(link):
        raise OSError(problem)
    landlock.allow_writes_only_in([layout.memory_store, *layout.ours, *layout.kept], DEVICE_FOLDERS)
    filters.stop_writes()
