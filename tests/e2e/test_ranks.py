"""Several ranks under torchrun, with gloo on loopback."""

import os
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from support import CASES, editing_kernels, processes_marked, wait_until

# The backend spoils the gradients on the ranks in BAD, in the same way on every torch.
PROGRAM = """
import os, time, torch, torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

def backend(graph, inputs):
    def run(*args):
        y, *rest = graph(*args)
        return (2 * y - y.detach() if os.environ["RANK"] in os.environ["BAD"] else y, *rest)
    return run

class Block(nn.Sequential):
    def forward(self, x):
        return self[1](self[0](x)).tanh()

dist.init_process_group("gloo")
net = nn.Sequential(*(Block(nn.Linear(4, 4), nn.BatchNorm1d(4)) for _ in range(2)))
{wrap}
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for step in range(3):
    net(torch.randn(8, 4)).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    open("stepped", "w").close()
    time.sleep(float(os.environ.get("PAUSE", 0)))
dist.destroy_process_group()
"""
SHARD = "mesh = init_device_mesh('cpu', (2,))\nfor part in (*net, net):\n    fully_shard(part, mesh=mesh)\n"
WRAPS = {
    "ddp": "net = torch.compile(nn.parallel.DistributedDataParallel(net), backend=backend)",
    "fsdp blocks": SHARD + "for block in net:\n    block.compile(backend=backend)",
    "fsdp whole": SHARD + "net = torch.compile(net, backend=backend)",
}
# Starting the ranks takes most of a test's time, so a healthy DDP model comes along.
WRAPS["ddp and fsdp blocks"] = (
    "ddp = nn.parallel.DistributedDataParallel(nn.Linear(4, 4))\n"
    "torch.compile(ddp, backend='eager')(torch.randn(8, 4)).sum().backward()\n" + WRAPS["fsdp blocks"]
)
long = pytest.mark.long


def torchrun(script, ranks=2):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    launcher = str(Path(sys.executable).with_name("torchrun"))
    return ["--", launcher, "--nproc-per-node", str(ranks), *address, str(script)]


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


@pytest.mark.parametrize(
    ("wrap", "bad"),
    [
        ("ddp and fsdp blocks", "1"),
        pytest.param("ddp", "1", marks=long),
        pytest.param("ddp", "", marks=long),
        pytest.param("fsdp blocks", "", marks=long),
        pytest.param("fsdp blocks", "01", marks=long),
        pytest.param("fsdp whole", "", marks=long),
        pytest.param("fsdp whole", "0", marks=long),
    ],
)
def test_a_failure_names_its_ranks_and_nothing_hangs(cli, wrap, bad):
    Path("train.py").write_text(PROGRAM.format(wrap=WRAPS[wrap]))
    run = cli("check", "--json", "-", *torchrun("train.py"), BAD=bad)
    (trial,) = run.report["trials"]
    found = [(each["exception"], each["ranks"]) for each in run.report["failures"]]
    assert (run.code, found) == ((1, [("wrong gradient", list(map(int, bad)))]) if bad else (0, [])), trial
    assert trial["coverage"]["processes"] == 2


@pytest.mark.parametrize(("backend", "status"), [("inductor", "pass"), ("eager", "inconclusive")])
def test_a_collective_is_played_back_and_never_repeated(verdict, backend, status):
    script = f"""
        import torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        def mean(x):
            dist.all_reduce(y := x + 1)
            return y / 2
        torch.compile(mean, backend="{backend}")(torch.ones(3))
        assert dist.group.WORLD._get_sequence_number_for_group() == 1
    """
    trial = verdict(script).trial
    assert trial.status == status, trial
    assert any("whole graphs of mean" in each for each in trial.coverage.uncompared)


@long
@pytest.mark.parametrize("flawed", [False, True])
@pytest.mark.parametrize(("name", "ranks"), [("tensor_parallel", 2), ("parallel_and_sharded", 4)])
def test_tensor_parallelism(cli, name, ranks, flawed):
    run = cli("check", "--json", "-", *torchrun(CASES / "stacks" / f"{name}.py", ranks), *["flawed"] * flawed)
    (trial,) = run.report["trials"]
    assert [each["exception"] for each in run.report["failures"]] == ["wrong gradient"] * flawed, trial
    assert (run.code, trial["coverage"]["levels"], trial["coverage"]["processes"]) == (flawed, ["kernels"], ranks)
    located = [(each["location"]["operator"], each["location"]["module_class"]) for each in run.report["failures"]]
    assert located == [("aten.avg_pool2d_backward.default", "AvgPool1d")] * flawed


@long
@pytest.mark.parametrize("is_wrong", [False, True], ids=["healthy", "wrong kernel"])
def test_sharding_over_nccl_on_simulated_cards(cli, is_wrong):
    planted = editing_kernels("libdevice.rsqrt", "libdevice.sqrt") if is_wrong else ""
    Path("train.py").write_text(planted + (CASES / "simulated" / "sharded_over_nccl.py").read_text())
    run = cli("check", "--gpu-profile", "h100", "--json", "-", *torchrun("train.py"))
    (trial,) = run.report["trials"]
    assert (run.code, trial["simulated"]) == (is_wrong, True), trial
    assert trial["kind"] == "mismatch" if is_wrong else trial["coverage"]["processes"] == 2


@long
def test_a_real_wrong_gradient_on_both_ranks(cli):
    (failure,) = cli("check", "--json", "-", *torchrun(CASES / "programs" / "two_ranks.py")).report["failures"]
    assert (failure["exception"], failure["ranks"]) == ("wrong gradient", [0, 1])


@long
@pytest.mark.parametrize("pool", [False, True])
def test_the_hugging_face_trainer_under_accelerate(cli, pool):
    pytest.importorskip("accelerate")
    launch = [Path(sys.executable).with_name("accelerate"), "launch", "--cpu", CASES / "programs" / "hf_trainer.py"]
    run = cli("check", "--json", "-", "--", *launch, *["--pool"] * pool)
    assert [each["exception"] for each in run.report["failures"]] == ["wrong gradient"] * pool
    assert run.code == pool, run.report["trials"]


@long
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_ending_us_ends_every_rank(how):
    Path("train.py").write_text(PROGRAM.format(wrap=WRAPS["ddp"]))
    mark = uuid.uuid4().hex
    command = subprocess.Popen(
        [sys.executable, "-m", "compilecheck", "check", "--writable", ".", *torchrun("train.py")],
        env=os.environ | {"TEST_MARK": mark, "BAD": "", "PAUSE": "999"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(Path("stepped").exists)
    assert len(processes_marked(mark)) >= 5
    command.send_signal(how)
    command.wait()
    wait_until(lambda: not processes_marked(mark))
