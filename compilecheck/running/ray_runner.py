"""Runs attempts on a Ray cluster, through the same workers as on one machine.

Each node gets one actor, which holds a `LocalRunner` and so that node's warm parents. Each attempt
is a task that reserves a core, and a share of a GPU, and hands its job to its own node's actor.
"""

import contextlib
import logging
import os
import re
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from compilecheck.errors import NoVerdict, UsageError
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.jobs import Job, Task
from compilecheck.running.connection import Cancelled, WorkerSpec
from compilecheck.running.runner import LocalRunner

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from compilecheck.running import ray_scaling
except ImportError:
    raise UsageError("--ray needs Ray. Install compilecheck with its extra, as in: pip install '.[ray]'") from None

_GPU_SHARE = 0.25
_LOOK_SECONDS = 10
_TRIES = 4  # of an attempt whose node is lost
# What changes the generated code or its results, unless it names a place on this machine or may be a secret.
_FORWARDED = re.compile(
    r"(PY)?TORCH|TRITON_|DYNAMO|(AOT_?)?INDUCTOR|ATEN_|OMP_|MKL_|CUBLAS_|CUDA_LAUNCH_BLOCKING|NVIDIA_TF32|PYTHONHASHSEED"
)
_NOT_FORWARDED = re.compile(r"_(DIR|PATH|HOME|FILE|ROOT)$|TOKEN|SECRET|PASSWORD|^TORCHELASTIC")


def _forwarded() -> dict[str, str]:
    return {
        name: value for name, value in os.environ.items() if _FORWARDED.match(name) and not _NOT_FORWARDED.search(name)
    }


class _Node:
    def __init__(self, variables: dict[str, str]) -> None:
        # Ray sets this to 1 for us, and Inductor generates other code for one thread than a user's run gets.
        if os.environ.get("OMP_NUM_THREADS") == "1":
            del os.environ["OMP_NUM_THREADS"]
        os.environ.update(variables)
        self.runner = LocalRunner(remote=True)
        self.cancels: dict[str, threading.Event] = {}

    def run(self, name: str, spec: WorkerSpec, task: Task, fresh: bool, gpu: str | None) -> Attempt:
        try:
            here = replace(spec, python=spec.python or sys.executable)
            return self.runner.run(here, task, fresh, self.cancels.setdefault(name, threading.Event()), gpu)
        except (UsageError, NoVerdict, Cancelled) as error:
            return Attempt(stopped="lost", output=str(error))
        finally:
            del self.cancels[name]

    def cancel(self, name: str) -> None:
        self.cancels.setdefault(name, threading.Event()).set()

    def release(self, spec: WorkerSpec) -> None:
        self.runner.release(replace(spec, python=spec.python or sys.executable))


def _takes_gpu(task: Task) -> bool:
    return isinstance(task, Job) and task.device.takes_gpu


def _attempt(nodes: dict[str, Any], name: str, spec: WorkerSpec, task: Task, fresh: bool) -> Attempt | None:
    node = nodes.get(ray.get_runtime_context().get_node_id())
    if node is None:  # it joined a moment ago; the next try will know it
        return None
    gpu = os.environ["CUDA_VISIBLE_DEVICES"] if _takes_gpu(task) else None  # as Ray assigned it
    # Through a future: a task that blocks in ray.get gives its core away.
    return node.run.remote(name, spec, task, fresh, gpu).future().result()


class RayRunner:
    def __init__(self, address: str, jobs: int | None) -> None:
        if address == "local":
            raise UsageError("--ray takes a running cluster's address, as HOST:PORT. For one machine, drop --ray.")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, OSError) as error:
            raise NoVerdict(f"Cannot reach a Ray cluster at {address}: {error}") from None
        except RuntimeError as error:  # such as another version of Ray or of Python
            raise NoVerdict(f"The Ray cluster at {address} turned us away. {' '.join(str(error).split())}") from None
        if not ray_scaling.start_node(with_gpu=False):
            ray.shutdown()
            raise NoVerdict(f"The Ray cluster at {address} has no node with a CPU, and started none.")
        self.jobs = jobs or max(1, int(ray.cluster_resources().get("CPU", 1)))
        self._nodes: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._gpus: int | None = None
        self._task = ray.remote(max_retries=0, max_calls=0)(_attempt)

    def gpu_count(self) -> int:
        if self._gpus is None:  # so that no verdict depends on whether the GPU nodes happen to be up
            found = ray_scaling.start_node(with_gpu=True)
            self._gpus = max(1, int(ray.cluster_resources().get("GPU", 0))) if found else 0
        return self._gpus

    def _live_nodes(self) -> dict[str, Any]:
        with self._lock:
            alive = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
            for node in set(alive) - set(self._nodes):
                self._nodes[node] = (
                    ray.remote(_Node)
                    .options(
                        num_cpus=0,
                        max_concurrency=512,
                        max_restarts=-1,
                        scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
                    )
                    .remote(_forwarded())
                )
            return {node: self._nodes[node] for node in alive}

    @staticmethod
    def _portable(spec: WorkerSpec) -> WorkerSpec:
        """Our own interpreter means each node's own, wherever that is."""
        return replace(spec, python="") if spec.python == sys.executable else spec

    @contextlib.contextmanager
    def keeping_warm(self, spec: WorkerSpec) -> Iterator[None]:
        try:
            yield  # a node warms up with its first attempt, since not every node may get one
        finally:
            for node in self._nodes.values():
                node.release.remote(self._portable(spec))

    def expect_fresh(self, spec: WorkerSpec, count: int) -> None:
        """Which node will get the attempt is not known yet."""

    def run(self, spec: WorkerSpec, task: Task, fresh: bool, cancel: threading.Event) -> Attempt:
        def pause(seconds: float) -> None:
            if cancel.wait(seconds):
                raise Cancelled

        tries, problem = 0, ""
        while tries < _TRIES:
            if not ray_scaling.start_node(_takes_gpu(task), pause):
                return Attempt(stopped="lost", output="the cluster has no node left for it, and started none")
            try:
                attempt = self._run_once(spec, task, fresh, cancel)
                if attempt is None:
                    continue
                if attempt.stopped != "lost":
                    return attempt
                problem = attempt.output
            except ray.exceptions.RayError as error:  # a lost node is no compiler crash
                problem = f"its Ray node was lost ({type(error).__name__})"
            tries += 1
            pause(2)  # for Ray to notice too
        return Attempt(stopped="lost", output=problem)

    def _run_once(self, spec: WorkerSpec, task: Task, fresh: bool, cancel: threading.Event) -> Attempt | None:
        """None if the nodes changed before it could start."""
        name, nodes = uuid.uuid4().hex, self._live_nodes()
        share = _GPU_SHARE if _takes_gpu(task) else 0
        placed = self._task.options(num_cpus=1, num_gpus=share, scheduling_strategy="SPREAD")
        pending = placed.remote(nodes, name, self._portable(spec), task, fresh)
        next_look = time.monotonic() + _LOOK_SECONDS
        while not ray.wait([pending], timeout=0.2)[0]:
            if cancel.is_set():
                for node in nodes.values():
                    node.cancel.remote(name)
                ray.cancel(pending, recursive=False)
                raise Cancelled
            if time.monotonic() > next_look:
                next_look += _LOOK_SECONDS
                if not ray_scaling.has_node(_takes_gpu(task)):  # it would wait for ever
                    ray.cancel(pending, recursive=False)
                    return None
        return ray.get(pending)

    def close(self) -> None:
        ray.shutdown()  # our actors end with us, and their workers with them
