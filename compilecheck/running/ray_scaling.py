"""Has a Ray cluster that scales by itself start the node that the work needs."""

import json
import logging
import time
from collections.abc import Callable

import ray

_REACTION_SECONDS = 30  # an autoscaler looks at the demand every five seconds
_START_SECONDS = 20 * 60
_log = logging.getLogger(__name__)


def has_node(with_gpu: bool) -> bool:
    offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return any(each.get("CPU") and (each.get("GPU") or not with_gpu) for each in offers)


def start_node(with_gpu: bool, pause: Callable[[float], object] = time.sleep) -> bool:
    """Whether the cluster has such a node in the end. Ray does not say what it could start, so this asks for one."""
    if has_node(with_gpu):
        return True
    _log.warning(f"The Ray cluster has no node with a {'GPU' if with_gpu else 'CPU'}. Waiting for it to start one.")
    demand = ray.remote(lambda: None).options(num_cpus=1, num_gpus=int(with_gpu)).remote()
    asked = last_sign = time.monotonic()
    try:
        while not has_node(with_gpu):
            now = time.monotonic()
            if _is_starting_nodes():
                last_sign = now
            if now - last_sign > _REACTION_SECONDS or now - asked > _START_SECONDS:
                return False
            pause(0.5)
        return True
    finally:
        ray.cancel(demand)


def _is_starting_nodes() -> bool:
    """From where `ray status` reads it, for each of Ray's two autoscalers."""
    from ray.autoscaler.v2.sdk import get_cluster_status
    from ray.experimental.internal_kv import _internal_kv_get

    first = json.loads(_internal_kv_get("__autoscaling_status") or "{}").get("autoscaler_report") or {}
    if first.get("pending_nodes") or any(first.get("pending_launches", {}).values()):
        return True
    second = get_cluster_status(ray.get_runtime_context().gcs_address)
    return bool(second.pending_nodes or second.pending_launches)
