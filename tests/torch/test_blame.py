"""Whose fault a failure is, and where it lies when no operator fails by itself."""

import sys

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
    assert not failure.location.operators


@long
def test_a_setting_that_a_command_makes_before_it_compiles_is_named(cli):
    run = cli("check", "--", sys.executable, BLAME / "frozen_eval_ignores_new_weights.py")
    assert "the program's fault" in run.text and "needs torch._inductor.config.freezing = True" in run.text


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
    cause = failure_of(verdict, "latent_gradient_not_in_graph").cause
    assert "output[1] of Autoencoder" in cause and "outside the autograd graph" in cause


@pinned
@long
def test_a_message_that_starts_on_a_new_line_is_kept_whole(verdict):
    message = failure_of(verdict, "dtensor_unused_output_backward_error").message
    assert message.startswith("During the backward") and "call .detach() on forward outputs" in message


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


@pinned
@long
def test_a_bug_is_located_in_a_graph_with_collectives(verdict):
    script = """
        import os
        import torch.distributed as dist
        from torch.distributed._functional_collectives import all_reduce
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        def f(x):
            x = all_reduce(x * 2, "sum", dist.group.WORLD)
            y = torch.acosh(x)
            return all_reduce(y, "sum", dist.group.WORLD) + 1
        torch.compile(f)(torch.full((16,), 1e300, dtype=torch.float64))
    """
    failure = verdict(script).failure
    assert (failure.location.operator, failure.location.source) == ("aten.acosh.default", "y = torch.acosh(x)")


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
