"""Hooks into torch's private parts that watch or steer a compile. Each is switched on by the job.

A hook that this torch lacks raises while it is installed, which makes the trial inconclusive.
"""

import contextlib
import logging
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from compilecheck.worker import channel
from compilecheck.worker.channel import Job
from compilecheck.worker.devices import gpu_profile
from compilecheck.worker.hooks import branches, kernel_writes

_ARTIFACT_BYTES = 16 << 20
_tracer: branches.Tracer | None = None
_trace_folder: Path | None = None


def install(job: Job, folder: str) -> None:
    global _tracer
    _watch_log()
    with contextlib.suppress(AttributeError, ImportError):  # the graph's size is only a nicety
        _count_nodes()
    if "steps" in job:
        _steer_steps(job["steps"])
    if job.get("mutations"):
        _watch_mutation_analysis()
    if job.get("artifacts"):
        _keep_artifacts(Path(folder, "trace"))
    if job.get("trace_branches"):
        _watch_kernels()
        _tracer = branches.Tracer(job["toolchain"], job["trace_branches"])
    if "force_branch" in job:
        branches.force(job["force_branch"])
    gpu_profile.cubins = job.get("cubins", "now")


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """Surrounds code that may compile."""
    try:
        with _tracer or contextlib.nullcontext():
            yield
    finally:
        for path in _trace_folder.glob("*.log") if _trace_folder else ():
            channel.state(trace_log=path.read_text(errors="replace")[:_ARTIFACT_BYTES])


def _before(owner: Any, name: str, observe: Callable[..., None]) -> None:
    original = getattr(owner, name)

    def hooked(*args: Any, **kwargs: Any) -> Any:
        observe(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, hooked)


def _watch_log() -> None:
    """torch gives up on some work with only a warning."""

    def read(record: logging.LogRecord) -> bool:
        message = str(record.msg)
        if "WON'T CONVERT" in message:
            channel.doubt("an error was suppressed (suppress_errors) and a function fell back to eager")
        elif "hit config." in message:
            channel.doubt("a function hit the recompile limit and fell back to eager")
        elif "assuming every input is mutated" in message:
            channel.state(unanalysed_kernel=True)
        return True

    for name in ("torch._dynamo.convert_frame", "torch._dynamo"):
        logging.getLogger(name).addFilter(read)


def _count_nodes() -> None:
    from torch._inductor.graph import GraphLowering

    _before(GraphLowering, "run", lambda lowering, *_: channel.add(nodes=len(lowering.graph.nodes)))


def _watch_kernels() -> None:
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen

    def note(_wrapper: Any, kernel_name: str, *_: Any, **__: Any) -> None:
        channel.add(kernels=[kernel_name])

    _before(PythonWrapperCodegen, "define_kernel", note)
    if hasattr(PythonWrapperCodegen, "emit_triton_kernel_definition"):
        _before(PythonWrapperCodegen, "emit_triton_kernel_definition", note)


def _steer_steps(plan: dict[str, Any]) -> None:
    """List the steps that `CompilerBisector` can switch off, and skip those that `plan` names.

    Only its hook is replaced. Its own driver keeps state in, and deletes, Inductor's cache folder.
    """
    from torch._inductor.compiler_bisector import CompilerBisector

    counts: dict[str, int] = {}

    def skips(_backend: str, subsystem: str, debug_info: Callable[[], str] | None = None) -> bool:
        if debug_info is None:
            return False
        caller = sys._getframe(1).f_locals
        step = {"subsystem": subsystem, "name": debug_info()}
        if isinstance(node := caller.get("n"), torch.fx.Node):
            backward = getattr(caller.get("self"), "is_backward", False)
            step |= {"name": str(node.target), "direction": "backward" if backward else "forward"}
            step["stack"] = node.stack_trace or ""
        elif "op" in caller:
            step["name"] = str(caller["op"])
        channel.add(steps=[step])
        counts[subsystem] = counts.get(subsystem, 0) + 1
        return subsystem == plan.get("subsystem") and counts[subsystem] > plan["keep"]

    assert callable(CompilerBisector.disable_subsystem)
    CompilerBisector.disable_subsystem = staticmethod(skips)


def _watch_mutation_analysis() -> None:
    from torch._higher_order_ops import triton_kernel_wrap as wrap

    name = "identify_accessed_tensors" if hasattr(wrap, "identify_accessed_tensors") else "identify_mutated_tensors"
    analyse = getattr(wrap, name)

    def recorded(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        found = analyse(kernel, *args, **kwargs)
        believed = found if isinstance(found, list) else [dep.name for dep in found.read_writes.writes]
        function = kernel_writes.unwrap(kernel)
        stored = kernel_writes.stored_arguments(function)
        channel.add(mutations=[{"kernel": function.__name__, "believed": list(believed), "stored": stored}])
        return found

    setattr(wrap, name, recorded)


def _keep_artifacts(trace_folder: Path) -> None:
    global _trace_folder
    from torch._inductor.graph import GraphLowering
    from torch._logging import _internal

    def keep_graph(lowering: Any, *_: Any) -> None:
        text = re.sub(r"\x1b\[[0-9;]*m", "", lowering.module.print_readable(print_output=False))
        channel.add(code=[["backward_graph" if lowering.is_backward else "forward_graph", text]])

    _before(GraphLowering, "run", keep_graph)
    GraphLowering.save_output_code = lambda code: channel.add(code=[["output_code", code]])
    # As TORCH_TRACE would at import time, which is long past in a forked trial.
    handler = _internal.LOG_TRACE_HANDLER
    handler.root_dir = str(_trace_folder := trace_folder)
    if handler not in _internal.trace_log.handlers:
        _internal.trace_log.addHandler(handler)
