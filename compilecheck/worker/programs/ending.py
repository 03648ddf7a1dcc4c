"""What Python does after a program's last line. A trial is a fork, which would skip all of it."""

import atexit
import contextlib
import ctypes
import gc
import io
import os
import signal
import threading
import weakref
from typing import NoReturn


def prepare() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for a job in the background
    for inherited in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        inherited.atexit = False  # it would remove a temporary folder that the other trials still use


def finish_threads_and_handlers() -> None:
    """They may compile too, so this comes while the program is still observed."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()


def leave(tidily: bool) -> NoReturn:
    """Tearing the interpreter down closes every file, those of C libraries too, but takes most of a second."""
    if tidily:
        with contextlib.suppress(KeyboardInterrupt):
            finish_threads_and_handlers()
        _flush_files()
        ctypes.pythonapi.Py_Exit(0)
    os._exit(0)


def _flush_files() -> None:
    """torch can keep the variables of a compiled function's module alive through the teardown."""
    for each in gc.get_objects():
        if issubclass(type(each), io.IOBase):
            with contextlib.suppress(Exception):
                each.flush()
