"""A real two-node Ray cluster, on loopback only."""

import ipaddress
import json
import os
import secrets
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from support import planted

from compilecheck import NoVerdict, UsageError, check
from compilecheck.protocol.jobs import RunPlain
from compilecheck.running.connection import WorkerSpec

NODE = {"node_ip_address": "127.0.0.1", "num_cpus": 1, "num_gpus": 0, "object_store_memory": 100 << 20}


@pytest.fixture
def start_cluster(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())  # or Ray writes one into the home folder
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # or Ray swaps 127.0.0.1 for the machine's address
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)  # if Ray was imported before
    # Even with the dashboard and usage statistics off, this server asks cloud metadata hosts about
    # the machine and reports that statistics are off. Nothing here needs it.
    monkeypatch.setattr(Node, "start_api_server", lambda *args, **kwargs: None)
    clusters = []

    def start(cpus):
        head = NODE | {"num_cpus": cpus, "include_dashboard": False, "no_monitor": True}
        clusters.append(Cluster(initialize_head=True, head_node_args=head))
        assert clusters[0].address.startswith("127.0.0.1:")
        return clusters[0]

    yield start
    for each in clusters:
        each.shutdown()


@pytest.mark.long
def test_same_verdicts_as_a_local_sweep_with_a_node_killed(cli, start_cluster, tmp_path_factory):
    started = start_cluster(cpus=1)
    second = started.add_node(**NODE)
    marks = tmp_path_factory.mktemp("marks")
    Path("neighbour.py").write_text("LIMIT = 9")
    marking = "import os, time, torch\nfrom neighbour import LIMIT\ntime.sleep(0.3)\n"
    marking += f"if 'OMP_NUM_THREADS' in os.environ: open('{marks}/threads-set', 'w')\n"
    marking += f"open('{marks}/node-' + os.environ.get('RAY_RAYLET_PID', ''), 'w')"
    Path("script.py").write_text(marking + planted("len(y) > LIMIT"))
    words = ["sweep", "script.py", "-p", "n=" + ",".join(map(str, range(1, 17))), "--json", "-"]
    words += ["--writable", str(marks)]
    command = subprocess.Popen(
        [sys.executable, "-m", "compilecheck", *words, "--ray", started.address], stdout=subprocess.PIPE
    )
    while len(list(marks.glob("node-*"))) < 2:
        assert command.poll() is None, "the sweep never reached both nodes"
        time.sleep(0.05)
    ours = {process.pid for process in psutil.Process(os.getpid()).children(recursive=True)}
    sockets = [each for each in psutil.net_connections() if each.pid in ours]
    addresses = {
        ipaddress.ip_address(address.ip.removeprefix("::ffff:"))
        for each in sockets
        for address in (each.laddr, each.raddr)
        if address
    }
    started.remove_node(second, allow_graceful=False)
    remote, local = json.loads(command.communicate(timeout=400)[0]), cli(*words).report

    def verdicts(report):
        return [(trial["params"], trial["status"], trial["signature"]) for trial in report["trials"]]

    assert verdicts(remote) == verdicts(local) and [each["count"] for each in remote["failures"]] == [7]
    assert not list(marks.glob("threads-*"))
    assert addresses and all(address.is_loopback for address in addresses), addresses


def test_a_cluster_that_has_scaled_to_zero_is_woken_and_gets_our_variables(start_cluster, monkeypatch):
    import ray
    from ray.experimental.internal_kv import _internal_kv_put

    from compilecheck.running import ray_scaling
    from compilecheck.running.ray_runner import RayRunner

    started, waits, real = start_cluster(cpus=0), [], ray_scaling.start_node

    def report_launches(count):
        _internal_kv_put("__autoscaling_status", json.dumps({"autoscaler_report": {"pending_launches": {"a": count}}}))

    def start_node(with_gpu, pause=None):
        def autoscaler(seconds):
            """It reacts at once, and then takes longer than the time allowed for a reaction."""
            waits.append(with_gpu)
            report_launches(1)
            time.sleep(seconds)
            if waits.count(with_gpu) == 4:
                started.add_node(**NODE | {"num_gpus": int(with_gpu)})
                report_launches(0)

        return real(with_gpu, autoscaler)

    monkeypatch.setattr(ray_scaling, "start_node", start_node)
    monkeypatch.setattr(ray_scaling, "_REACTION_SECONDS", 1)
    try:
        runner = RayRunner(started.address, None)
        assert not real(with_gpu=True)  # as long as nothing reacts
        assert runner.gpu_count() == 1
        monkeypatch.setenv("TORCHINDUCTOR_MAX_AUTOTUNE", "1")  # only now, or the nodes would inherit it
        monkeypatch.setenv("TORCH_HOME", "/only/here")
        script = "import os\nprint('saw', os.environ.get('TORCHINDUCTOR_MAX_AUTOTUNE'), os.environ.get('TORCH_HOME'))"
        assert (
            "saw 1 None"
            in runner.run(WorkerSpec(sys.executable), RunPlain(text=script), True, threading.Event()).output
        )
    finally:
        ray.shutdown()


def test_another_version_of_ray_gets_a_message(monkeypatch):
    import ray
    from ray._private.utils import check_version_info

    def init(**options):
        check_version_info({"ray_version": "2.40.0", "python_version": "3.10.1"}, "127.0.0.1")

    monkeypatch.setattr(ray, "init", init)
    with pytest.raises(NoVerdict, match="turned us away.*Ray: 2.40.0"):
        check("byte_min", ray="127.0.0.1:1")


def test_a_numbered_gpu_is_refused():
    with pytest.raises(UsageError, match="Ray chooses"):
        check("byte_min", ray="127.0.0.1:1", device="cuda:1")
