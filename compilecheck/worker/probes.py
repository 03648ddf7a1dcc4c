"""Installs the hooks that every trial has, and those that a job's probes ask for.

A hook that this torch lacks raises while it is installed, which makes the trial inconclusive.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from compilecheck.protocol import caches, faults, locating, probes, transplants
from compilecheck.protocol.memory import ReadMemory
from compilecheck.protocol.messages import ProtocolError
from compilecheck.protocol.timing import TimeCalls
from compilecheck.protocol.turns import TakeTurns
from compilecheck.worker.hooks import (
    artifacts,
    branch_trace,
    compiler_steps,
    eager_forward,
    forced_branch,
    frame_compiles,
    grafts,
    graph_capture,
    inductor_output,
    kept_caches,
    kernel_analysis,
    line_trace,
    private_caches,
    stage_clock,
    unfinished_graphs,
)
from compilecheck.worker.patches import Patches


class Probes:
    def __init__(self, patches: Patches, wanted: Sequence[probes.Probe], folder: str, toolchain: str) -> None:
        self.backend: Callable[..., Any] | None = None  # replaces the program's own, and so leaves nothing to compare
        self._inside = threading.local()
        self._around: list[Callable[[], contextlib.AbstractContextManager[Any]]] = []
        kernel_analysis.report_failures(patches)
        self._around.append(frame_compiles.FrameCompiles(patches).watching)
        for install in (inductor_output.report_graph_sizes, stage_clock.install):  # no verdict depends on these
            with contextlib.suppress(AttributeError, ImportError):
                install(patches)
        for probe in wanted:
            self._install(patches, probe, Path(folder, "trace"), toolchain)

    def _install(self, patches: Patches, probe: probes.Probe, trace_folder: Path, toolchain: str) -> None:
        match probe:
            case probes.Setup(code):
                exec(code, {"torch": torch})
            case caches.KeepCaches():
                kept_caches.install(patches, probe)
            case probes.CacheIn(folder):
                private_caches.share(patches, folder)
            case probes.EagerForward():
                eager_forward.install(patches)
            case probes.SteerSteps():
                compiler_steps.install(patches, probe)
            case probes.WatchMutations():
                kernel_analysis.report_writes(patches)
            case probes.KeepArtifacts():
                artifacts.install(patches, trace_folder)
                self._around.append(lambda: artifacts.sending_trace(trace_folder))
            case probes.TraceBranches(reach):
                inductor_output.report_kernel_names(patches)
                tracer = branch_trace.BranchTracer(toolchain, reach)
                self._around.append(lambda: tracer)
            case probes.ForceBranch(branch):
                forced_branch.install(patches, branch)
            case probes.CaptureGraphs():
                self.backend = graph_capture.backend
                unfinished_graphs.install(patches)
            case transplants.Transplant():
                grafts.install(patches, probe)
            case transplants.TraceLines():
                line_trace.install(patches)
            case ReadMemory():
                pass  # the observer reads it
            case TimeCalls() | TakeTurns():
                pass  # the trial has a stopwatch in the observer's place
            case locating.Locate():
                pass  # it needs the rules of comparison, so the trial installs it
            case faults.FindFault():
                pass  # it must not see the settings of the other hooks, so the trial installs it first
            case _:
                raise ProtocolError(f"this worker has no probe {type(probe).__name__}")

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Surrounds code that may compile."""
        with contextlib.ExitStack() as stack:
            if not hasattr(self._inside, "watching"):  # a backward pass may run inside a call
                stack.enter_context(Patches()).add(self._inside, "watching", True)
                for watch in self._around:
                    stack.enter_context(watch())
            yield
