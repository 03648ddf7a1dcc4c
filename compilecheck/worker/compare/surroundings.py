"""Keeps a replay from being noticed by what surrounds the call."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch

from compilecheck.worker.patches import Patches


class CannotReplay(BaseException):
    """Raised during a replay, with the reason, to leave the call uncompared. The program cannot catch it."""


class _Muted:
    """A stream that drops what one thread writes, until `thread` is cleared."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.thread: int | None = threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self.thread else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextlib.contextmanager
def unnoticed() -> Iterator[None]:
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    if any(type(mode).__module__ == "torch.utils.checkpoint" for mode in modes):
        raise CannotReplay("it runs under selective checkpointing, which would record the eager run too")
    with Patches() as patches:
        # Checkpointing counts the tensors that are saved for backward.
        while hooks := torch._C._autograd._top_saved_tensors_default_hooks(True):
            torch._C._autograd._pop_saved_tensors_default_hooks()
            patches.callback(torch._C._autograd._push_saved_tensors_default_hooks, *hooks)
        for name in ("stdout", "stderr"):
            patches.set(sys, name, muted := _Muted(getattr(sys, name)))
            patches.callback(setattr, muted, "thread", None)
        # A barrier counts arrivals.
        wait, replaying = threading.Barrier.wait, threading.get_ident()
        patches.set(threading.Barrier, "wait", lambda *a, **k: threading.get_ident() != replaying and wait(*a, **k))
        yield
