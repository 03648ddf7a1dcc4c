"""Keeps what a bug report attaches: the graphs, the generated code and the TORCH_TRACE log."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from compilecheck.protocol.probes import GeneratedCode, TraceLog
from compilecheck.worker import channel
from compilecheck.worker.patches import Patches

_TRACE_CHARS = 16 << 20


def install(patches: Patches, trace_folder: Path) -> None:
    from torch._inductor.graph import GraphLowering
    from torch._logging import _internal

    def keep_graph(lowering: Any, *_: Any) -> None:
        text = re.sub(r"\x1b\[[0-9;]*m", "", lowering.module.print_readable(print_output=False))
        channel.send(GeneratedCode("backward_graph" if lowering.is_backward else "forward_graph", text))

    patches.before(GraphLowering, "run", keep_graph)
    patches.set(GraphLowering, "save_output_code", lambda code: channel.send(GeneratedCode("output_code", code)))
    # As TORCH_TRACE would at import time, which is long past in a forked trial.
    handler = _internal.LOG_TRACE_HANDLER
    patches.set(handler, "root_dir", str(trace_folder))
    if handler not in _internal.trace_log.handlers:
        _internal.trace_log.addHandler(handler)
        patches.callback(_internal.trace_log.removeHandler, handler)


@contextlib.contextmanager
def sending_trace(trace_folder: Path) -> Iterator[None]:
    try:
        yield
    finally:
        for path in trace_folder.glob("*.log"):
            channel.send(TraceLog(path.read_text(errors="replace")[:_TRACE_CHARS]))
