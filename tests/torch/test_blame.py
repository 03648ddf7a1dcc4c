"""Whose fault a failure is, and where it lies when no operator fails by itself."""

import sys
from pathlib import Path

import pytest
from support import CASES, pinned, planted

from compilecheck import Report

BLAME = CASES / "blame"
long = pytest.mark.long


def failure_of(verdict, case):
    return verdict(BLAME / f"{case}.py").failure


def test_a_branch_under_is_compiling_is_the_programs_fault(verdict):
    failure = failure_of(verdict, "mask_only_when_traced")
    assert (failure.fault, failure.location.source) == ("program", "if torch.compiler.is_compiling():")
    assert "another branch" in failure.cause and not failure.location.operators


ASKS = """
def is_traced():
    return torch.compiler.is_compiling()

def f(x):
    if not is_traced():
        x = x.clone()
    if {}:
        {}
    return x.exp()

torch.compile(f, backend="aot_eager")(torch.arange(6.0) / 6)
"""


@pytest.mark.parametrize(
    ("test", "branch"),
    [
        ("is_traced()", "x = x + 0.0002"),  # so close that it could pass for another way of rounding
        ("not is_traced() and x.max() > 0", "raise ValueError('too large')"),
        ("is_traced()", "x = x.view(4, -1)"),
    ],
)
def test_the_line_that_matters_is_named_and_not_the_wrapper_that_it_calls(verdict, test, branch):
    failure = verdict(ASKS.format(test, branch)).failure
    assert (failure.fault, failure.location.source) == ("program", f"if {test}:")


def test_a_harmless_branch_or_setting_is_not_blamed(verdict):
    setup = "x = torch.randn(n); torch._dynamo.config.recompile_limit = 9"
    failure = verdict(planted("True", body="x.sin() if torch.compiler.is_compiling() else (x + 0).sin()", setup=setup))
    assert (failure.failure.fault, failure.failure.cause) == (None, None)


def test_an_undeclared_write_is_the_programs_fault(verdict):
    failure = failure_of(verdict, "undeclared_cache_write_dropped")
    assert failure.fault == "program" and "serve::store_key writes to its argument `cache`" in failure.cause
    assert failure.location.source.startswith("torch.ops.serve.store_key(")


@pinned
@long
def test_a_flawed_custom_operator_beside_a_bug_of_torchs_is_not_blamed(verdict):
    script = """
        library = torch.library.Library("own", "FRAGMENT")
        library.define("same(Tensor x) -> Tensor")
        library.impl("same", lambda x: x, "CPU")
        torch.library.register_fake("own::same", torch.empty_like, lib=library)
        torch.compile(lambda x: torch.ops.own.same(x * 2).acosh())(torch.full((16,), 1e300, dtype=torch.float64))
    """
    failure = verdict(script).failure
    assert (failure.fault, failure.location.operator) == ("torch", "aten.acosh.default")


@long
def test_a_fake_with_other_strides_is_the_programs_fault(verdict):
    failure = failure_of(verdict, "fake_kernel_wrong_strides")
    assert failure.fault == "program" and "The fake of fold::mix has other strides" in failure.cause
    assert "mix(self.norm(pair)" in failure.location.source


@long
def test_freezing_is_named(verdict):
    failure = failure_of(verdict, "frozen_eval_ignores_new_weights")
    assert failure.fault == "program" and "config.freezing = True (line 7 " in failure.cause
    assert (failure.location.line, failure.location.operators) == (7, [])


@long
def test_a_setting_that_a_command_makes_before_it_compiles_is_named(cli):
    run = cli("check", "--", sys.executable, BLAME / "frozen_eval_ignores_new_weights.py")
    assert "the program's fault" in run.text and "needs torch._inductor.config.freezing = True" in run.text


FREEZES = (BLAME / "frozen_eval_ignores_new_weights.py").read_text()
BY_VARIABLE = """
import os
{before}
os.environ["TORCHDYNAMO_CAPTURE_SCALAR_OUTPUTS"] = os.environ["TORCHINDUCTOR_BENCHMARK_KERNEL"] = "1"
x = torch.randn(n)
"""


def test_a_variable_that_the_script_sets_acts_and_is_named(verdict):
    script = planted("torch._dynamo.config.capture_scalar_outputs", setup=BY_VARIABLE.format(before=""))
    failure = verdict(script).failure
    assert failure.fault == "program" and "needs TORCHDYNAMO_CAPTURE_SCALAR_OUTPUTS=1 in the env" in failure.cause
    assert "BENCHMARK" not in failure.cause


def test_a_variable_that_is_set_after_torch_has_read_it_does_nothing(verdict):
    setup = BY_VARIABLE.format(before="import torch._dynamo")
    assert verdict(planted("torch._dynamo.config.capture_scalar_outputs", setup=setup)).trial.status == "pass"


@long
@pytest.mark.parametrize("command", [[], ["--", sys.executable]])
def test_a_variable_of_the_shell_is_named(cli, command):
    Path("evaluate.py").write_text(FREEZES.replace("torch._inductor.config.freezing = True", ""))
    run = cli("check", *command, "evaluate.py", TORCHINDUCTOR_FREEZING="1")
    assert "the program's fault" in run.text and "needs TORCHINDUCTOR_FREEZING=1 in the environment" in run.text
    assert "Freezing keeps the weights" in run.text


def test_the_one_setting_that_a_failure_needs_is_named(verdict):
    setup = """
from torch._dynamo import config
x, config.recompile_limit, config.specialize_int, config.verbose = torch.randn(n), 9, True, True
"""
    failure = verdict(planted("config.specialize_int", setup=setup)).failure
    assert failure.fault == "program" and "needs torch._dynamo.config.specialize_int = True (line" in failure.cause
    assert "verbose" not in failure.cause and "recompile_limit" not in failure.cause


def test_inference_mode_around_a_call_is_named(verdict):
    setup = "x, mode = torch.randn(n), torch.inference_mode(); mode.__enter__()"
    failure = verdict(planted("torch.is_inference_mode_enabled()", setup=setup)).failure
    assert failure.fault == "program" and "needs torch.inference_mode" in failure.cause


@pinned
@long
def test_inference_mode_inside_a_call_is_named(verdict):
    failure = failure_of(verdict, "inference_mode_view_error")
    assert failure.fault == "program" and "needs torch.inference_mode (line 16 " in failure.cause
    assert failure.location.line == 17


def test_an_intermediate_outside_the_autograd_graph_is_named(verdict):
    failure = failure_of(verdict, "latent_gradient_not_in_graph")
    assert "output[1] of Autoencoder" in failure.cause and "outside the autograd graph" in failure.cause
    assert failure.location.source == "code = self.encode(x)"


@pinned
def test_gradients_of_gradients_have_the_line_that_asks_for_them(verdict):
    failure = verdict(CASES / "behaviour" / "gradient_penalty_double_backward.py", backend="aot_eager").failure
    assert "create_graph=True" in failure.location.source and "uncompiled model" in failure.cause


@pinned
@long
@pytest.mark.parametrize(
    ("case", "operators", "fault"),
    [
        ("channel_shuffle_layout_breaks_view", ["torch.channel_shuffle"], None),
        ("scatter_result_aliases_state", ["torch.slice_scatter", "Tensor.copy_"], "torch"),
    ],
)
def test_right_values_in_the_wrong_memory_are_located(verdict, case, operators, fault):
    failure = verdict(CASES / "behaviour" / f"{case}.py").failure
    assert (failure.location.operators, failure.location.line, failure.fault) == (operators, 7, fault)


@pinned
@long
def test_a_message_that_starts_on_a_new_line_is_kept_whole(verdict):
    failure = failure_of(verdict, "dtensor_unused_output_backward_error")
    assert failure.message.startswith("During the backward") and "call .detach() on forward outputs" in failure.message
    assert failure.location.source == "return logits.tanh(), logits.exp()"


@pinned
@long
def test_an_error_has_the_line_that_torch_names(verdict):
    pytest.importorskip("lightning")
    failure = failure_of(verdict, "lightning_logs_in_step")
    assert failure.location.source == 'self.log("loss", loss)' and "from user code" in failure.traceback


@pinned
@long
def test_an_error_that_looks_like_a_tie_by_itself_is_located(verdict):
    failure = failure_of(verdict, "bf16_tie_count_zero")
    assert failure.fault == "torch" and "aten.eq.Tensor" in failure.location.operators
    assert failure.location.source == "best = scaled == scaled.amax(-1, keepdim=True)"


@pinned
@long
def test_a_kernel_that_needs_its_neighbour_is_located_in_its_layer(cli):
    run = cli("check", BLAME / "pool_after_relu_one_pixel.py", "--gpu-profile", "h100", "--json", "r.json")
    (failure,) = Report.load("r.json").failures
    assert "from aten.relu and aten.avg_pool2d together: a bug in torch" in run.text
    found = failure.location
    assert (failure.fault, found.operators) == ("torch", ["aten.relu.default", "aten.avg_pool2d.default"])
    assert (found.module, found.module_class) == ("3", "AvgPool2d")


@pinned
@pytest.mark.parametrize(
    ("case", "source"),
    [
        ("behaviour/closure_log_append_lost", "seen.append(rows)"),
        ("behaviour/method_hot_reload_stale", "return x + 1"),
        pytest.param(
            "behaviour/custom_jvp_ignored",
            "return torch.func.jvp(lambda v: RoundThrough.apply(v) * 3, (x,), (direction,))",
            marks=long,
        ),
        pytest.param("behaviour/lru_order_not_updated", "table.move_to_end(name)", marks=long),
        pytest.param("cpu/backward_mutates_saved_output_partitioner", "ctx.saved_tensors[0].add_(grad)", marks=long),
        pytest.param("cpu/int_softmax_eager_rejects", "return torch.softmax(t, dim=0)", marks=long),
        pytest.param("verdicts/bf16_rand_reaches_one", "return torch.rand_like(like)", marks=long),
        pytest.param("verdicts/memory_budget_dropout_wrong_grad", "return self.drop(self.embed(x))", marks=long),
        pytest.param(
            "verdicts/last_call_at_new_size", "darkest = torch.compile(lambda p: p.amin(), dynamic=True)", marks=long
        ),
    ],
)
def test_the_line_of_a_failure_that_no_piece_of_the_graph_shows_at_once(verdict, case, source):
    failure = verdict(CASES / f"{case}.py").failure
    assert failure.location.source == source and failure.fault != "program"


@pinned
def test_a_wrong_write_to_an_input_is_located(verdict):
    script = """
        def refresh(slots, rows, ids):
            rows = rows.tanh()
            slots[ids] = rows
            slots.add_(slots.flip(0))
            return rows.sum(1)
        torch.compile(refresh)(torch.rand(8, 16), torch.randn(3, 16), torch.tensor([1, 4, 6]))
    """
    failure = verdict(script).failure
    assert (failure.fault, failure.location.source) == ("torch", "slots[ids] = rows")
    assert [each.source for each in failure.location.other_lines] == ["slots.add_(slots.flip(0))"]


@pinned
@long
def test_code_that_was_cached_for_an_earlier_call_is_located(verdict):
    script = """
        @torch.compile
        def f(x, limit):
            x = x.sin() * 3 * limit
            x = x.clamp(max=limit)
            return x.exp().sum(1)
        for limit in (0.1, 0.2, 0.5):
            f(torch.randn(4, 8), limit)
    """
    failure = verdict(script).failure
    assert (failure.fault, failure.location.source, failure.location.call) == ("torch", "x = x.clamp(max=limit)", 3)
    assert "cached for an earlier call" in failure.cause


POOL = "torch.nn.functional.avg_pool1d(y, 3, 3, ceil_mode=True)"


@pinned
@long
def test_a_bug_is_located_beside_dropout(verdict):
    script = f"""
        def f(x):
            y = torch.nn.functional.dropout(x.sin(), 0.3)
            y = {POOL}
            return torch.nn.functional.dropout(y, 0.2).tanh()
        torch.compile(f)(torch.randn(4, 2, 14, requires_grad=True)).sum().backward()
    """
    failure = verdict(script).failure
    assert (failure.fault, failure.location.source) == ("torch", f"y = {POOL}")


BETWEEN_COLLECTIVES = """
import os
import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import all_gather_tensor, all_reduce
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
dist.init_process_group("gloo", store=dist.FileStore("store", ranks), rank=rank, world_size=ranks)
def f(x, other):
    x = all_gather_tensor(x + 0, 0, dist.group.WORLD)
    y = {}
    return all_reduce(y, "sum", dist.group.WORLD) + 1
torch.compile(f)({})
"""


@pinned
@long
@pytest.mark.parametrize(
    ("operator", "source", "inputs"),
    [
        ("aten.acosh.default", "torch.acosh(x)", "torch.full((16,), 1e300, dtype=torch.float64), None"),
        ("aten.cummin.default", "other.clone().cummin(-3).values.sum() + x", "torch.ones(4), torch.ones(0)"),
        ("torch.lerp", "torch.lerp(x > 0, x < 0, other).float()", "torch.ones(4), torch.tensor(0.75)"),
        ("aten.div.Tensor_mode", "x // other", "*torch.tensor([[-(2**31)], [-1]], dtype=torch.int32)"),
    ],
)
def test_a_bug_is_located_in_a_graph_with_collectives(verdict, operator, source, inputs):
    found = verdict(BETWEEN_COLLECTIVES.format(source, inputs)).failure.location
    assert (found.operator, found.source) == (operator, f"y = {source}"), found


# A pass that spoils `cos` only in a large graph, as a bug in the reuse of memory does.
ONLY_IN_PLACE = """
from torch._inductor import compile_fx

def spoil(graph, *args, **kwargs):
    if len(graph.graph.nodes) > 9:
        for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten.cos.default):
            node.target = torch.ops.aten.sin.default
    return passes(graph, *args, **kwargs)

passes, compile_fx._recursive_post_grad_passes = compile_fx._recursive_post_grad_passes, spoil

def f(x):
    x = x @ x @ x @ x
    x = x.cos()
    return x @ x @ x @ x @ x

torch.compile(f)(torch.randn(4, 4))
"""


@long
def test_a_kernel_that_is_wrong_only_in_place_is_named(verdict):
    found = verdict(ONLY_IN_PLACE).failure.location
    assert (found.in_place, found.operator, found.operators) == (True, None, ["aten.cos.default"])
    assert found.source == "x = x.cos()" and found.kernel
