"""Follows Inductor's generated code from one kernel to the next. The code itself is not changed."""

import contextlib
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from compilecheck.worker.hooks.graph_runs import Graph

_STATEMENT = re.compile(r"\s*(?:buf\d+ = )?(?:([\w.]+?)(?:\.run)?\(|buf\d+\[)")
_NO_KERNEL = re.compile(r"empty_strided|reinterpret_tensor|alloc_from_pool|assert_|partition|_set_device")


@dataclass(frozen=True)
class Launch:
    kernel: str | None  # None for a line that only unpacks the results of the one before
    buffers: tuple[str, ...]  # those that no earlier kernel was given, and that this one therefore writes


def _launch(line: str, written: set[str]) -> Launch | None:
    text = line.partition("#")[0]
    if not (found := _STATEMENT.match(text)) or _NO_KERNEL.search(found[1] or ""):
        return None
    new = tuple(name for name in dict.fromkeys(re.findall(r"\bbuf\d+\b", text)) if name not in written)
    written.update(new)
    return Launch(found[1], new)


def first_launch(path: str, kernel: str) -> Launch | None:
    """Read from generated code that never ran."""
    written: set[str] = set()
    launches = (_launch(line, written) for line in linecache.getlines(path))
    return next((each for each in launches if each and each.kernel == kernel), None)


@contextlib.contextmanager
def following(
    graph: Graph, before: Callable[[Launch], None], after: Callable[[Launch, dict[str, Any]], None]
) -> Iterator[None]:
    """`after` gets the variables of the generated code, before any of their memory is used again."""
    path = getattr(graph.wrapper, "__file__", None)
    if path is None:
        yield
        return
    written: set[str] = set()
    running: list[Launch] = []

    def step(frame: FrameType, event: str, _: Any) -> Any:
        if event == "exception":
            running.clear()
        while running:
            after(running.pop(), frame.f_locals)
        if event == "line" and (launch := _launch(linecache.getline(path, frame.f_lineno), written)):
            running.append(launch)
            if launch.kernel:
                before(launch)
        return step

    earlier = sys.gettrace()
    sys.settrace(lambda frame, *_: step if frame.f_code.co_filename == path else None)
    try:
        yield
    finally:
        sys.settrace(earlier)
