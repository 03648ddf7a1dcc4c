"""Keeps a replay from being noticed by what surrounds the call."""

import builtins
import contextlib
import io
import logging
import os
import queue
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch

from compilecheck.frames import Frame
from compilecheck.worker.compare import memory, printing
from compilecheck.worker.patches import Patches

# What a replay must not do a second time. All else that it does to Python's objects is undone afterwards.
_EFFECTS: dict[Any, tuple[str, ...]] = {
    os: (
        "remove",
        "unlink",
        "rename",
        "replace",
        "mkdir",
        "rmdir",
        "symlink",
        "link",
        "system",
        "fork",
        "kill",
        "write",
    ),
    socket.socket: ("connect", "send", "sendall", "sendto", "recv", "recv_into"),
    subprocess.Popen: ("__init__",),
    threading.Thread: ("start",),
    threading.Event: ("set", "clear"),
    queue.Queue: ("put", "get"),
    builtins: ("input",),
    torch: ("save",),
}
_TOOLS = ("triton/", "torch/_inductor/", "torch/_dynamo/convert_frame", "torch/utils/cpp_extension")
_FILE_WRITING = os.O_WRONLY | os.O_RDWR


class CannotReplay(BaseException):
    """Raised during a replay, with the reason, to leave the call uncompared. The program cannot catch it."""


def reason_for(error: BaseException) -> str:
    """Why a level is left out, for an error in our own work."""
    if isinstance(error, CannotReplay):
        return str(error)
    if memory.has_run_out(error):
        return "there is too little memory for it"
    return f"comparing them raised {type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"


@contextlib.contextmanager
def unnoticed() -> Iterator[list[str]]:
    """Yields the list that gains what the replay would have printed."""
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    if any(type(mode).__module__ == "torch.utils.checkpoint" for mode in modes):
        raise CannotReplay("they run under selective checkpointing, which would record the eager run too")
    with Patches() as patches:
        # Checkpointing counts the tensors that are saved for backward.
        while hooks := torch._C._autograd._top_saved_tensors_default_hooks(True):
            torch._C._autograd._pop_saved_tensors_default_hooks()
            patches.callback(torch._C._autograd._push_saved_tensors_default_hooks, *hooks)
        printed = printing.overhear(patches, "stdout", muted=True)
        printing.overhear(patches, "stderr", muted=True)
        # A barrier counts arrivals.
        wait, replaying = threading.Barrier.wait, threading.get_ident()
        patches.set(threading.Barrier, "wait", lambda *a, **k: threading.get_ident() != replaying and wait(*a, **k))
        handle = logging.Logger.handle
        patches.set(logging.Logger, "handle", lambda *a: threading.get_ident() != replaying and handle(*a))
        _refuse_effects(patches)
        yield printed


def _refuse_effects(patches: Patches) -> None:
    for owner, names in _EFFECTS.items():
        for name in names:
            _refuse(patches, owner, name, lambda *_, **__: True)
    for module in (builtins, io):
        _refuse(patches, module, "open", lambda file=None, mode="r", *_, **__: not set(mode) <= set("rbt"))
    _refuse(patches, os, "open", lambda path, flags, *_, **__: bool(flags & _FILE_WRITING))


def _refuse(patches: Patches, owner: Any, name: str, has_effect: Callable[..., bool]) -> None:
    replaying = threading.get_ident()
    active = [True]  # a module that is imported during the replay may keep the function
    patches.callback(active.clear)

    def check(*args: Any, **kwargs: Any) -> None:
        if active and threading.get_ident() == replaying and has_effect(*args, **kwargs) and not _is_tooling():
            called = name if owner in (builtins, io) else f"{owner.__name__}.{name}".removesuffix(".__init__")
            raise CannotReplay(f"they call {called}, which must not happen twice")

    patches.before(owner, name, check)


def _is_tooling() -> bool:
    """Whether an import or a kernel's compiler is at work inside the replay. These write only to their caches."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        path = frame.f_code.co_filename
        if path.endswith("/compare/replay.py"):
            break
        if path.startswith("<frozen importlib") or Frame(path, 0, "").module.startswith(_TOOLS):
            return True
    return False
