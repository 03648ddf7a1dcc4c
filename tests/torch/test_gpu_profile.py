import contextlib
import threading
from pathlib import Path

import pytest
from support import CASES, FIXTURES, pinned

import compilecheck
from compilecheck import machine
from compilecheck.running.connection import Cancelled
from compilecheck.running.runner import GpuSlots

pytestmark = pytest.mark.skipif(bool(machine.gpus()), reason="CUDA targets take the real GPU here")


@pinned
@pytest.mark.parametrize(
    "case", ["scan_then_argmax", "flex_decode_gqa_query_window", "user_triton_float_arg_fp64_loop"]
)
def test_gives_the_signature_that_a_real_gpu_gave(verdict, case):
    (logged,) = compilecheck.classify(FIXTURES / "logs" / f"{case}.2.11.0.log").failures
    trial = verdict(CASES / "cuda" / f"{case}.py").trial
    assert trial.signature == logged.id and trial.compile_only


def test_cuda_in_an_import_and_in_the_compiled_code(verdict):
    Path("layers.py").write_text(
        "import torch\nnet = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout()).cuda()"
    )
    script = """
        from layers import net
        x = torch.ones(3, 4, device=f"cuda:{0}")
        assert x.is_cuda and torch.cuda.is_available()
        torch.compile(lambda x: net(x) + torch.arange(4, device="cuda"))(x).sum().backward()
        torch.cuda.synchronize()
    """
    trial = verdict(script).trial
    assert trial.status == "pass" and trial.compile_only, trial


def test_a_deliberate_cpu_call_is_compiled_for_the_cpu(verdict):
    script = "torch.ones(1, device='cuda')\ntorch.compile(lambda x: x.cumsum(1).argmax(1))(torch.randn(2, 8193))"
    assert verdict(script).trial.status == "pass"


@pytest.mark.parametrize(
    "call",
    ["torch.nn.functional.scaled_dot_product_attention(x, x, x)", "x.sin().cpu() + torch.ones(8)"],
    ids=["attention", "mixed devices"],
)
def test_what_a_profile_cannot_show_is_inconclusive(verdict, call):
    trial = verdict(f"torch.compile(lambda x: {call})(torch.ones(1, 1, 8, 8, device='cuda'))").trial
    assert trial.status == "inconclusive" and "real GPU" in trial.reason


def test_gpus_are_shared_out_and_never_overfilled():
    slots, stop = GpuSlots([machine.Gpu("a", 7000), machine.Gpu("b", 3500)]), threading.Event()
    with contextlib.ExitStack() as held:
        assert [held.enter_context(slots.take(None, stop)) for _ in range(3)] == ["a", "b", "a"]
        stop.set()
        with pytest.raises(Cancelled), slots.take(None, stop):
            pass
