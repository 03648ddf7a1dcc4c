"""Runs attempts on a Ray cluster, through the same workers as on one machine.

Each node gets one actor, which holds a `LocalRunner` and so that node's warm parents. Each attempt
is a task that reserves a core, and a share of a GPU, and hands its job to its own node's actor.
"""

import contextlib
import logging
import os
import sys
import threading
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from compilecheck.errors import NoVerdict, UsageError
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.jobs import Job, Task
from compilecheck.running.connection import Cancelled, Recipe
from compilecheck.running.runner import LocalRunner

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError:
    raise UsageError("--ray needs Ray. Install compilecheck with its extra, as in: pip install '.[ray]'") from None

_GPU_SHARE = 0.25
_TRIES = 4  # of an attempt whose node is lost


class _Node:
    def __init__(self, threads: str | None) -> None:
        # Ray sets this to 1 for us, and Inductor generates other code for one thread than a user's run gets.
        if threads:
            os.environ["OMP_NUM_THREADS"] = threads
        elif os.environ.get("OMP_NUM_THREADS") == "1":
            del os.environ["OMP_NUM_THREADS"]
        self.runner = LocalRunner(remote=True)
        self.cancels: dict[str, threading.Event] = {}

    def run(self, name: str, recipe: Recipe, task: Task, fresh: bool, gpu: str | None) -> Attempt:
        try:
            here = replace(recipe, python=recipe.python or sys.executable)
            return self.runner.run(here, task, fresh, self.cancels.setdefault(name, threading.Event()), gpu)
        except (UsageError, Cancelled) as error:
            return Attempt(stopped="lost", output=str(error))
        finally:
            del self.cancels[name]

    def cancel(self, name: str) -> None:
        self.cancels.setdefault(name, threading.Event()).set()

    def release(self, recipe: Recipe) -> None:
        self.runner.release(replace(recipe, python=recipe.python or sys.executable))


def _takes_gpu(task: Task) -> bool:
    return isinstance(task, Job) and task.device.takes_gpu


def _attempt(nodes: dict[str, Any], name: str, recipe: Recipe, task: Task, fresh: bool) -> Attempt:
    node = nodes.get(ray.get_runtime_context().get_node_id())
    if node is None:  # it joined a moment ago; the next try will know it
        raise ConnectionError
    gpu = os.environ["CUDA_VISIBLE_DEVICES"] if _takes_gpu(task) else None  # as Ray assigned it
    # Through a future: a task that blocks in ray.get gives its core away.
    return node.run.remote(name, recipe, task, fresh, gpu).future().result()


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
        self.jobs = jobs or max(1, int(ray.cluster_resources().get("CPU", 1)))
        self._nodes: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._task = ray.remote(max_retries=0, max_calls=0)(_attempt)

    def gpu_count(self) -> int:
        return int(ray.cluster_resources().get("GPU", 0))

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
                    .remote(os.environ.get("OMP_NUM_THREADS"))
                )
            return {node: self._nodes[node] for node in alive}

    @staticmethod
    def _portable(recipe: Recipe) -> Recipe:
        """Our own interpreter means each node's own, wherever that is."""
        return replace(recipe, python="") if recipe.python == sys.executable else recipe

    @contextlib.contextmanager
    def keeping_warm(self, recipe: Recipe) -> Iterator[None]:
        try:
            yield  # a node warms up with its first attempt, since not every node may get one
        finally:
            for node in self._nodes.values():
                node.release.remote(self._portable(recipe))

    def expect_fresh(self, recipe: Recipe, count: int) -> None:
        """Which node will get the attempt is not known yet."""

    def run(self, recipe: Recipe, task: Task, fresh: bool, cancel: threading.Event) -> Attempt:
        problem = "the cluster has no node left"
        for _ in range(_TRIES):
            name, nodes = uuid.uuid4().hex, self._live_nodes()
            if not nodes:
                break
            share = _GPU_SHARE if _takes_gpu(task) else 0
            placed = self._task.options(num_cpus=1, num_gpus=share, scheduling_strategy="SPREAD")
            pending = placed.remote(nodes, name, self._portable(recipe), task, fresh)
            while not ray.wait([pending], timeout=0.2)[0]:
                if cancel.is_set():
                    for node in nodes.values():
                        node.cancel.remote(name)
                    ray.cancel(pending, recursive=False)
                    raise Cancelled
            try:
                attempt: Attempt = ray.get(pending)
                if attempt.stopped != "lost":
                    return attempt
                problem = attempt.output
            except (ray.exceptions.RayError, ConnectionError) as error:  # a lost node is no compiler crash
                problem = f"its Ray node was lost ({type(error).__name__})"
            cancel.wait(2)  # for Ray to notice too
        return Attempt(stopped="lost", output=problem)

    def close(self) -> None:
        ray.shutdown()  # our actors end with us, and their workers with them
