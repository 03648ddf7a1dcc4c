"""Records which lines of torch a trial executes, with the graphs that Inductor gets and the code that it makes."""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import torch

from compilecheck.protocol.probes import GeneratedCode
from compilecheck.protocol.transplants import LinesRun
from compilecheck.worker import channel
from compilecheck.worker.hooks.skipped_code import never_compile
from compilecheck.worker.patches import Patches

_ROOT = os.path.dirname(torch.__file__) + os.sep
_Follower = Callable[[FrameType, str, Any], Any]


def install(patches: Patches) -> None:
    from torch._inductor import compile_fx
    from torch._inductor.graph import GraphLowering

    tracer = _Tracer()
    never_compile(_Tracer.on_call)
    patches.before(GraphLowering, "run", lambda graph, *_: channel.send(GeneratedCode("graph", graph.module.code)))
    patches.set(GraphLowering, "save_output_code", lambda code: channel.send(GeneratedCode("output_code", code)))
    # On a GPU, backward is compiled on a thread that Python did not start.
    patches.before(compile_fx, "fx_codegen_and_compile", lambda *_, **__: sys.settrace(tracer.on_call))
    threading.settrace(tracer.on_call)
    sys.settrace(tracer.on_call)
    patches.callback(sys.settrace, None)


class _Tracer:
    def __init__(self) -> None:
        self._followers: dict[int, _Follower | None] = {}  # by id, since hashing code is slow
        self._alive: list[CodeType] = []  # so that no id is used twice
        self._unsent: list[tuple[str, int]] = []

    def on_call(self, frame: FrameType, _event: str, _arg: Any) -> _Follower | None:
        code = frame.f_code
        if id(code) not in self._followers:
            self._alive.append(code)
            is_torchs = code.co_filename.startswith(_ROOT)
            self._followers[id(code)] = self._follower(code) if is_torchs else None
            if not is_torchs:  # it may be a kernel's wrapper that will crash, or our own code that ends the trial
                self._send()
        return self._followers[id(code)]

    def _follower(self, code: CodeType) -> _Follower:
        file = code.co_filename.removeprefix(_ROOT)
        unseen = {line for _, _, line in code.co_lines() if line}

        def follow(frame: FrameType, _event: str, _arg: Any) -> _Follower:
            if frame.f_lineno in unseen:
                unseen.discard(frame.f_lineno)
                self._unsent.append((file, frame.f_lineno))
            return follow

        never_compile(follow)
        return follow

    def _send(self) -> None:
        unsent, self._unsent = self._unsent, []
        lines = defaultdict(list)
        for file, line in unsent:
            lines[file].append(line)
        if lines:
            channel.send(LinesRun(lines))
