import contextlib
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from support import CASES, FIXTURES, ROOT, editing_kernels, pinned

import compilecheck
from compilecheck import machine
from compilecheck.diagnose.finding import Finding
from compilecheck.protocol.probes import Setup
from compilecheck.report.model import Failure
from compilecheck.running.connection import Cancelled
from compilecheck.running.runner import GpuSlots
from compilecheck.targets import reading
from compilecheck.trial.purpose import Purpose

pytestmark = pytest.mark.skipif(bool(machine.gpus()), reason="CUDA targets take the real GPU here")


@pinned
@pytest.mark.parametrize(
    "case", ["scan_then_argmax", "flex_decode_gqa_query_window", "user_triton_float_arg_fp64_loop"]
)
def test_gives_the_signature_that_a_real_gpu_gave(first_verdict, case):
    (logged,) = compilecheck.classify(FIXTURES / "logs" / f"{case}.2.11.0.log").failures
    trial = first_verdict(CASES / "cuda" / f"{case}.py").trial
    assert trial.signature == logged.id


@pinned
@pytest.mark.long
def test_a_kernel_of_the_programs_that_does_not_compile_is_located(session, request_for):
    request = request_for(CASES / "cuda" / "user_triton_float_arg_fp64_loop.py")
    location = session.oracle.ask(replace(request, purpose=Purpose.CHECK)).failure.location
    assert location.kernel == "scaled_rowsum" and location.source.startswith("scaled_rowsum[")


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
    assert trial.status == "pass" and trial.simulated and not trial.compile_only, trial


def test_a_deliberate_cpu_call_is_compiled_for_the_cpu(verdict):
    script = "torch.ones(1, device='cuda')\ntorch.compile(lambda x: x.cumsum(1).argmax(1))(torch.randn(2, 8193))"
    assert verdict(script).trial.status == "pass"


@pytest.fixture
def simulate(session, request_for):
    """A verdict without Triton's compile, which takes most of the time. `change` edits Inductor's kernels."""

    def run(script, change=None, **options):
        probes = (Setup(editing_kernels(*change)),) if change else ()
        request = replace(request_for(script, **options), cubins="never", probes=probes).unlisted()
        return session.oracle.ask(request)

    return run


DOUBLE = """
    @torch.compile
    def double(x):
        return x * 2

    double(torch.arange(1.0, 12.0, device="cuda"))
"""


@pinned
def test_gives_the_wrong_value_that_a_real_gpu_gave(simulate):
    trial = simulate(CASES / "cuda" / "scatter_sum_scalar_bias_non_pow2.py").trial
    assert (trial.kind, trial.simulated) == ("mismatch", True) and "compiled 19, eager 16.5" in trial.reason


@pytest.mark.parametrize(
    "change, message",
    [
        (("(x0), xmask)", "(x0 + 1), xmask)"), "load of element 11 out of 11 in the buffer in_ptr0 (arg0_1)"),
        (("tmp2, xmask)", "tmp2, None)"), "store of element 11 out of 11 in the buffer out_ptr0 (buf0)"),
    ],
    ids=["wrong index", "missing mask"],
)
def test_an_access_out_of_bounds_is_traced_to_the_users_line(simulate, change, message):
    failure = simulate(DOUBLE, change).failure
    assert message in failure.message and "Inductor's kernel triton_poi_fused_mul_0" in failure.message
    assert failure.user_line.source == "return x * 2"


def test_memory_that_no_kernel_wrote_is_a_wrong_value(simulate):
    assert "compiled nan, eager 22" in simulate(DOUBLE, ("xindex < xnumel", "xindex < xnumel - 1")).trial.reason


def test_a_gap_in_the_simulator_falls_back_to_compile_only(simulate):
    script = """
        x = torch.ones(4, device="cuda")
        torch.compile(lambda x: x.add_(1).cumsum(0).tanh())(x)
        assert x.tolist() == [2] * 4
    """
    trial = simulate(script, ("libdevice.tanh", "libdevice.tgamma")).trial
    assert (trial.status, trial.compile_only, trial.simulated) == ("pass", True, False)
    assert trial.warnings == ["only compiled, because the simulator lacks the library function __nv_tgammaf"]


def test_compile_only_runs_no_kernel(simulate, request_for):
    trial = simulate(DOUBLE, ("tmp2, xmask)", "tmp2, None)"), compile_only=True).trial
    assert (trial.status, trial.compile_only, trial.simulated) == ("pass", True, False)
    for stage, spared in [("inductor_codegen", True), ("comparison", False)]:
        request = Finding(request_for(DOUBLE), Failure(id="", stage=stage)).request
        assert request.varied("a step").job().compile_only == spared and not request.job().compile_only


@pytest.mark.parametrize("mask, status", [("at < n", "pass"), ("None", "fail")])
def test_a_kernel_that_the_program_launches(simulate, mask, status):
    script = f"""
        import triton, triton.language as tl

        @triton.jit
        def shift(x, out, amount, n, BLOCK: tl.constexpr):
            at = tl.arange(0, BLOCK)
            tl.store(out + at, tl.load(x + at, at < n) + (1 if amount is None else amount), {mask})

        def f(x):
            out = torch.empty_like(x)
            shift[(1,)](x, out, None, 5, BLOCK=8)
            return out

        assert torch.compile(f)(torch.ones(5, device="cuda")).tolist() == [2] * 5
    """
    verdict = simulate(script)
    assert verdict.trial.status == status and verdict.trial.simulated
    assert not verdict.failure or verdict.failure.user_line.source.startswith("tl.store")


@pytest.mark.long
@pytest.mark.parametrize(
    "old, new, status, message",
    [
        ("", "", "pass", ""),
        ("result, mask=inside)", "result)", "fail", "buffer grad, by the program's own kernel backward_kernel"),
        ("row * width + columns, columns <", "columns, columns <", "fail", "own kernel backward_kernel, eager mode"),
    ],
    ids=["healthy", "missing mask", "wrong index"],
)
def test_a_bug_planted_in_the_softmax_kernels_is_found(session, old, new, status, message):
    Path("kernels.py").write_text((ROOT / "scenarios" / "softmax.py").read_text().replace(old, new, 1))
    request = session.open("kernels.py", {"variant": ["clone"]})  # the default meets a real bug of torch 2.9 and 2.10
    verdict = session.oracle.ask(replace(request, cubins="never").unlisted())
    trial = verdict.trial
    assert trial.status == status and trial.simulated and message in (trial.reason or ""), trial
    assert not verdict.failure or verdict.failure.user_line.source.startswith(("tl.store", "def backward_kernel"))


def test_attention_and_autocast_follow_cudas_rules(simulate):
    script = """
        from torch.nn.functional import scaled_dot_product_attention as attend

        def block(q, k, mask):
            return attend(q, k, k, mask, dropout_p=0.2, enable_gqa=True), (q @ q.mT).softmax(-1)

        q, k = (torch.randn(2, heads, 5, 8, device="cuda", requires_grad=True) for heads in (4, 2))
        mask = torch.ones(5, 5, dtype=torch.bool, device="cuda").tril()
        with torch.autocast("cuda"):
            out, weights = torch.compile(block)(q, k, mask)
        (out.sum() + weights.square().sum()).backward()
        assert (out.dtype, weights.dtype) == (torch.float16, torch.float32)
        half = q.half()
        for arguments, kind in [((q, q, q, mask), "Efficient"), ((half[..., :5],) * 3, "Flash")]:
            node = attend(*arguments).grad_fn
            assert kind in node.name() + node.next_functions[0][0].name()
    """
    trial = simulate(script).trial
    assert trial.status == "pass" and trial.simulated, trial


def test_decompositions_follow_cudas_rules_unless_eager_would_show_it(simulate):
    script = """
        x = torch.randn(4, 8, device="cuda").half()
        torch.compile(lambda x: torch.empty_like(x).bernoulli_(0.5))(x)
        torch.compile(lambda x: torch.native_layer_norm(x, [8], None, None, 1e-5))(x)
    """
    trial = simulate(script).trial
    assert trial.status == "pass" and trial.simulated, trial


def test_library_calls_and_constants(simulate):
    script = """
        def f(x, w):
            table = torch.tensor([1.0, 2.0, 5.0] * 4, device="cuda") + torch.tensor([7.0, 3.0] * 6, device="cuda")
            return torch.fft.rfft2(torch.conv2d(x, w) * table).abs() * torch.tensor([3.0], device="cuda")

        torch.compile(f)(torch.randn(2, 3, 14, 14, device="cuda"), torch.randn(4, 3, 3, 3, device="cuda"))
    """
    trial = simulate(script).trial
    assert trial.status == "pass" and trial.simulated, trial


def test_a_call_on_both_devices_is_compiled_for_each(simulate):
    script = "torch.compile(lambda x: x.sin().cpu() + torch.ones(8))(torch.ones(8, device='cuda'))"
    trial = simulate(script).trial
    assert trial.status == "pass" and trial.simulated and not trial.warnings, trial
    assert simulate(script, ("tl_math.sin", "tl_math.cos")).trial.kind == "mismatch"


@pytest.mark.parametrize(
    ("call", "status"),
    [
        ("x * left", "invalid"),
        ("x[:0] * left[:0]", "inconclusive"),
        ("torch.maximum(x, left)", "inconclusive"),
        ("torch.linalg.solve(x, left)", "inconclusive"),
        ("x[left[0].long()] * left[0, 0]", "pass"),
    ],
)
def test_a_tensor_that_was_left_on_the_cpu_is_not_blamed_on_the_compiler(simulate, call, status):
    trial = simulate(f"torch.compile(lambda x, left: {call})(torch.eye(4, device='cuda'), torch.eye(4))").trial
    assert trial.status == status, trial
    assert ("move the CPU tensor to the GPU" in (trial.reason or "")) == (status == "inconclusive")


def test_dynamo_does_not_trace_the_cards_own_kernels(simulate):
    script = """
        layer, norm = torch.nn.GRU(4, 4).cuda(), torch.nn.LayerNorm(4).cuda().half()

        def in_eager(x):
            for _ in range(2):
                torch._dynamo.graph_break()  # in a loop, so that this frame is skipped and its callees are not
            return torch.layer_norm(layer(x)[0].half(), [4], norm.weight, norm.bias)

        torch.compile(lambda x: in_eager(x.sin()).cos())(torch.rand(3, 2, 4, device="cuda")).sum().backward()
    """
    trial = simulate(script).trial
    assert (trial.status, trial.coverage.graphs) == ("pass", 2), trial


@pytest.mark.parametrize("args, on_gpu", [((), True), (("--on", "cuda"), True), (("--on", "cpu"), False)])
def test_the_device_is_the_one_that_the_program_asks_for(session, request_for, args, on_gpu):
    script = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--on", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
        name = parser.parse_args().on
        x = torch.ones(3, device=torch.device(name))
        assert (name == "cuda") != (name == "cpu")
        torch.compile(lambda x: x + (name == "cuda"), backend="inductor" if name == "cuda" else "eager")(x)
    """
    trial = session.oracle.ask(replace(request_for(script, args), cubins="never")).trial
    assert (trial.status, trial.simulated, trial.compile_only) == ("pass", on_gpu, False), trial
    assert any("the CPU was checked" in each for each in trial.warnings) != on_gpu
    assert not reading.read("script.py", ("--device", "cpu")).names_cuda


@pytest.mark.parametrize("name", ["card_answers", "device_from_arguments"])
def test_a_program_for_a_real_card_runs_unchanged(simulate, name):
    trial = simulate(CASES / "simulated" / f"{name}.py", args=["cuda"]).trial
    assert (trial.status, trial.simulated, trial.coverage.compared) == ("pass", True, 1), trial


@pytest.mark.long
def test_flex_attention_has_a_backward_pass(simulate):
    script = """
        from torch.nn.attention.flex_attention import flex_attention
        q = torch.randn(1, 1, 128, 16, device="cuda", requires_grad=True)
        torch.compile(flex_attention)(q, q, q, lambda score, *_: score.tanh()).square().sum().backward()
    """
    trial = simulate(script).trial
    assert (trial.status, trial.simulated, trial.coverage.gradients) == ("pass", True, 1), trial


@pytest.mark.long
@pinned
def test_a_score_function_that_only_eager_flex_attention_refuses_is_compared_lower_down(simulate):
    script = """
        from torch.nn.attention.flex_attention import flex_attention

        class Squash(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x.tanh())
            backward = staticmethod(lambda ctx, upstream: upstream)

        q = torch.randn(1, 1, 32, 16, device="cuda", requires_grad=True)
        torch.compile(flex_attention)(q, q, q, lambda score, *_: Squash.apply(score))
    """
    trial = simulate(script).trial
    assert (trial.status, trial.coverage.levels) == ("pass", ["kernels"]), trial


def test_products_are_padded_as_on_a_card(simulate):
    script = """
        from torch._inductor.utils import run_and_get_code
        a, b = (torch.randn(size, device="cuda", dtype=torch.bfloat16) for size in [(1024, 1025), (1025, 1024)])
        assert "(1032, 1024)" in run_and_get_code(torch.compile(torch.mm), a, b)[1][0]
    """
    trial = simulate(script).trial
    assert trial.status == "pass" and trial.simulated, trial


@pytest.mark.long
@pytest.mark.parametrize("status", ["pass", "fail"])
def test_max_autotune_checks_its_templates_and_times_none(simulate, status):
    script = f"""
        from torch._inductor.select_algorithm import PartialRender
        finalize = PartialRender.finalize_hook

        def edited(render, *args, **kwargs):
            finalize(render, *args, **kwargs)
            render._code = render._code.replace("mask = (idx_m < M) & (idx_n < N)", "mask = idx_n < N")

        if {status == "fail"}:
            PartialRender.finalize_hook = edited
        a = torch.randn(40, 40, device="cuda")
        torch.compile(lambda a: (a @ a).relu(), mode="max-autotune")(a)
    """
    trial = simulate(script).trial
    assert trial.status == status and trial.simulated, trial
    assert any("timed nothing" in each for each in trial.warnings)


def test_what_the_card_lacks_is_named_although_the_program_catches_errors(simulate):
    script = """
        try:
            torch._cslt_compress(torch.ones(64, 64, device="cuda").half())
        except Exception:
            pass
        torch.compile(torch.sin)(torch.ones(2, device="cuda"))
    """
    trial = simulate(script).trial
    assert trial.status == "inconclusive" and "lacks the operator aten._cslt_compress" in trial.reason, trial


def test_gpus_are_shared_out_and_never_overfilled():
    slots, stop = GpuSlots([machine.VisibleGpu("a", 7000), machine.VisibleGpu("b", 3500)]), threading.Event()
    with contextlib.ExitStack() as held:
        assert [held.enter_context(slots.take(None, stop)) for _ in range(3)] == ["a", "b", "a"]
        stop.set()
        with pytest.raises(Cancelled), slots.take(None, stop):
            pass


def test_an_error_that_the_missing_card_caused_is_not_the_compilers(verdict):
    script = """
        def custom_pass(graph):
            try:
                torch.cuda.current_blas_handle()
            except Exception as error:
                raise ValueError("the shapes do not match") from error

        options = {"post_grad_custom_post_pass": custom_pass}
        torch.compile(lambda x: x + 1, options=options)(torch.ones(2, device="cuda"))
    """
    trial = verdict(script).trial
    assert trial.status == "inconclusive" and "asked for the card" in trial.reason
