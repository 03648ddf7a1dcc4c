"""Compares what a call prints, where Dynamo may put its prints off until the graph has run."""

import contextlib
import itertools
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch

from compilecheck.worker import channel
from compilecheck.worker.patches import Patches


class Overheard:
    """A stream that keeps what one thread writes, until `thread` is cleared. If `muted`, that goes no further."""

    def __init__(self, stream: Any, muted: bool) -> None:
        self.stream, self.muted = stream, muted
        self.thread: int | None = threading.get_ident()
        self.parts: list[str] = []

    def write(self, text: str) -> int:
        is_ours = threading.get_ident() == self.thread
        if is_ours:
            self.parts.append(text)
        return len(text) if is_ours and self.muted else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def overhear(patches: Patches, name: str, muted: bool) -> list[str]:
    """Returns the list that gains what this thread writes to `sys.stdout` or `sys.stderr`."""
    stream = Overheard(getattr(sys, name), muted)
    patches.set(sys, name, stream)
    patches.callback(setattr, stream, "thread", None)
    return stream.parts


@contextlib.contextmanager
def compared_with(eagers: str, function: str, warned: set[str]) -> Iterator[None]:
    """Surrounds a compiled call. A difference is a warning: the program has asked for its prints to be moved."""
    if not (eagers and torch._dynamo.config.reorderable_logging_functions) or "prints" in warned:
        yield
        return
    with Patches() as patches:
        parts = overhear(patches, "stdout", muted=False)
        yield
    for ours, theirs in itertools.zip_longest("".join(parts).splitlines(), eagers.splitlines(), fillvalue=""):
        if ours != theirs:
            warned.add("prints")
            moved = "Dynamo prints after the graph has run (reorderable_logging_functions)"
            channel.warn(f"{function} prints {ours[:200]!r}, but {theirs[:200]!r} in eager. {moved}")
            return
