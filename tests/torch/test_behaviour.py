"""Differences that the values of a call's outputs do not show."""

import subprocess
import sys

import pytest
from support import CASES, pinned, planted

from compilecheck.diagnose import sweep

BEHAVIOUR = CASES / "behaviour"
WITH_GRAD = "x = torch.randn(n, requires_grad=True)"
EAGER = "@torch.compile(backend='eager')"
# With no guards, Dynamo does not see that a function's code changed, so the second call still does what `before` did.
STALE = """
import collections, types
log, table, count = [], collections.OrderedDict(a=1, b=2), 0
box = types.SimpleNamespace(label="", total=0.0)
class Steps:
    def effect(self):
        global count
        {before}
def edited(self):
    global count
    {after}
steps = Steps()
@torch.compile(backend="eager", options=dict(guard_filter_fn=lambda guards: [False] * len(guards)))
def step(x):
    steps.effect()
    return x + 1
step(torch.ones(2))
Steps.effect.__code__ = edited.__code__
step(torch.ones(2))
"""


def real(name, *rest, long=False):
    return pytest.param(name, *rest, id=name, marks=[pytest.mark.long] * long)


@pinned
@pytest.mark.parametrize(
    ("name", "exception", "words"),
    [
        real("scatter_result_aliases_state", "wrong output aliasing", "shares memory with window"),
        real(
            "closure_log_append_lost", "wrong state contents", "seen: a list of 0 items, but a list of 1 item in eager"
        ),
        real("index_error_changes_type", "wrong exception type", "but IndexError in eager"),
        real("custom_jvp_ignored", "wrong output", "compiled 0, eager 3"),
        real("lru_order_not_updated", "wrong state contents", "table: the order of the keys is 'en', 'fr', 'de', but"),
        real(
            "channel_shuffle_layout_breaks_view", "RuntimeError", "mix gave strides (36, 9, 3, 1), but (36, 1, 12, 4)"
        ),
    ],
)
def test_a_reported_difference_fails(first_verdict, name, exception, words):
    found = first_verdict(BEHAVIOUR / f"{name}.py")
    assert (found.trial.status, found.failure.exception) == ("fail", exception), found.trial
    assert words in found.failure.message


@pinned
@pytest.mark.parametrize(
    ("name", "words"),
    [
        real("unused_head_gets_zero_grad", "net.b.weight, net.b.bias: the gradient is zeros, but None in eager"),
        real("retain_grad_on_returned_intermediate", "output[0]: retain_grad"),
    ],
)
def test_an_intended_difference_is_a_warning_unless_strict(first_verdict, name, words):
    trial = first_verdict(BEHAVIOUR / f"{name}.py", backend="aot_eager").trial
    assert trial.status == "pass" and [words in each for each in trial.warnings] == [True], trial
    assert words in first_verdict(BEHAVIOUR / f"{name}.py", backend="aot_eager", strict=True).failure.message


@pinned
@pytest.mark.parametrize(
    ("name", "words"),
    [
        real("method_hot_reload_stale", "call 2 went wrong. The call before it was right. It reused a graph"),
        real("gradient_penalty_double_backward", "unsupported"),
    ],
)
def test_a_size_search_is_suggested_only_where_it_fits(session, name, words):
    answer = sweep.check(session, str(BEHAVIOUR / f"{name}.py"), {}).answer
    (failure,) = session.oracle.ledger.failures.values()
    assert words in failure.explanation.text and "--dim" not in answer.next_command


@pinned
@pytest.mark.long
def test_the_users_cache_is_tried_on_a_copy(verdict, tmp_path, monkeypatch):
    script, cache = BEHAVIOUR / "autocast_dtype_shares_disk_cache.py", tmp_path / "inductor"
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(cache))
    subprocess.run([sys.executable, script, "bfloat16"], check=True, timeout=900)
    before = {path: path.stat().st_mtime_ns for path in cache.rglob("*")}
    assert verdict(script).trial.status == "pass"
    failure = verdict(script, warm_cache=True).failure
    assert failure.exception == "wrong output dtype" and "cache on disk" in failure.explanation.text
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*")} == before


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (planted(True, "args[0]", "x * 1"), "it shares memory with x, but not in eager"),
        (planted(True, "rest[0]", "(x + 1, x + 1)"), "output[0]: it shares memory with output[1]"),
        (planted(True, "y.clone()", "x[1:]"), "in eager it shares memory with x"),
        (planted(True, "y.detach()", setup=WITH_GRAD), "requires_grad is False"),
        (planted(True, "y.detach().requires_grad_()", setup=WITH_GRAD), "it is a leaf"),
        (
            planted(
                True,
                "y.detach() + 0 * args[0]",
                "x.round() * 0 + w.round()",
                f"{WITH_GRAD}\nw = x.detach().clone().requires_grad_()",
            )
            + "result.sum().backward()",
            "w: None, but a tensor in eager",
        ),
        pytest.param(
            planted(
                True,
                "ad.unpack_dual(y).primal.clone()",
                setup="ad = torch.autograd.forward_ad\nad.enter_dual_level()\n"
                "x = ad.make_dual(torch.ones(n), torch.ones(n))",
            ),
            "output.tangent: missing",
            marks=pinned,  # later releases leave a function with dual inputs uncompiled
        ),
        (STALE.format(before="pass", after="count += 1"), "count: 0, but 1 in eager"),
        (STALE.format(before="pass", after="box.total += 0.5"), "box.total: 0.0, but 0.5 in eager"),
        (STALE.format(before="pass", after="box.label = 'b'"), "box.label: '', but 'b' in eager"),
        (STALE.format(before="pass", after="box.extra = 1"), "box: lacks the attribute extra"),
        (STALE.format(before="pass", after="del table['a']"), "table: has the key 'a', which it lacks in eager"),
        (
            "net, ran = torch.nn.Sequential(torch.nn.ReLU()), []\nfast = torch.compile(net, backend='eager')\n"
            "fast(torch.ones(1))\nnet[0].register_forward_hook(lambda *_: ran.append(1))\nfast(torch.ones(1))",
            "ran: a list of 0 items",
        ),
        (
            "net, ran = torch.nn.Sequential(torch.nn.Linear(1, 1)), []\nfast = torch.compile(net, backend='eager')\n"
            "x = torch.ones(1, requires_grad=True)\nfast(x)\n"
            "net[0].register_full_backward_hook(lambda *_: ran.append(1))\nfast(x).backward()",
            "ran: after backward, a list of 0 items",
        ),
        (
            "import os\nf = torch.compile(lambda x, i: x[i], backend=lambda *_: lambda *_: os.abort())\n"
            "try:\n    f(torch.ones(3), torch.tensor([9]))\nexcept IndexError:\n    pass",
            "where eager raises an error that the program can catch",
        ),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_planted_difference_fails(first_verdict, script, words):
    found = first_verdict(script)
    assert found.trial.status == "fail" and words in found.failure.message, (found.trial, found.failure)


@pytest.mark.parametrize(
    "script",
    [
        f"import time\nlog = []\n{EAGER}\ndef f(x):\n    log.append(time.time_ns())\n"
        "    return x + 1\nf(torch.ones(2))",
        f"log = []\n{EAGER}\ndef f(x):\n    if not torch.compiler.is_compiling():\n        log.append(1)\n"
        "    return x + 1\nf(torch.ones(2))",
        f"from torch.compiler import is_dynamo_compiling\nlog = []\n{EAGER}\ndef f(x):\n"
        "    log.append(is_dynamo_compiling())\n    return x + 1\nf(torch.ones(2))",
        planted(
            True,
            "y * (1 + 2e-7)",
            "log.extend([(y := x.sin().sum()).item(), str(y.item())])",
            "x, log = torch.randn(n), []",
        ),
        planted(True, "torch.stack([y, y], 1)[:, 0]", "x[None].sin()"),
        planted(
            True,
            "y + 3.5e-5 * (args[0] - args[0].detach())",
            "torch.nn.functional.layer_norm(x, (1,))",
            "x = torch.randn(n, 1, requires_grad=True)",
        )
        + "result.backward(torch.randn_like(result))",
        f"{EAGER}\ndef f(x):\n    return x.sin() * x\nx = torch.randn(3, requires_grad=True)\n"
        "torch.autograd.grad(f(x).sum(), x, create_graph=True)[0].square().sum().backward()",
        "w = torch.nn.Parameter(torch.ones(3))\nopt = torch.optim.Adam([w])\n"
        "step = torch.compile(opt.step, backend='eager')\nfor _ in range(2):\n    w.sum().backward()\n    step()",
        f"{EAGER}\ndef f(x):\n    return x.sin()\nassert torch.vmap(f, 1)(torch.ones(2, 3)).shape == (3, 2)",
    ],
    ids=[
        "clock",
        "is_compiling",
        "imported by name",
        "logged loss",
        "unused stride",
        "zero gradient",
        "second order",
        "optimiser",
        "vmap",
    ],
)
def test_no_false_alarm(verdict, script):
    found = verdict(script)
    assert found.trial.status == "pass" and not any("--strict" in each for each in found.trial.warnings), found.trial


@pytest.mark.parametrize(("error", "status"), [(5e-5, "pass"), (1e-2, "fail")])
def test_a_compiled_optimiser_may_count_steps_in_float32(first_verdict, error, status):
    script = f"""
        w = torch.nn.Parameter(torch.zeros(9))
        def backend(graph, inputs):
            return lambda *args: (graph(*args), w.data.mul_(1 + {error}))[0]
        w.grad = torch.randn(9)
        torch.compile(torch.optim.AdamW([w], foreach=True).step, backend=backend)()
    """
    trial = first_verdict(script).trial
    assert trial.status == status, trial


def test_a_layout_that_breaks_nothing_is_a_warning(first_verdict):
    script = planted(True, "y.t().contiguous().t()", setup="x = torch.randn(2, 3)")
    trial = first_verdict(script).trial
    assert trial.status == "pass" and "strides (1, 2), but (3, 1) in eager" in trial.warnings[0]
    assert first_verdict(script, strict=True).failure.exception == "wrong output strides"


def test_a_copy_from_reshape_is_a_warning(verdict):
    trial = verdict(planted(True, "y.clone()", "x.reshape(4, 5)")).trial
    assert trial.status == "pass" and "either a view or a copy" in trial.warnings[0]


def test_an_uncaught_error_of_another_type_is_the_programs_own(verdict):
    assert verdict("torch.compile(lambda x: x.softmax(2), backend='eager')(torch.ones(3))").trial.status == "invalid"


def test_state_has_the_users_names(first_verdict):
    setup = "net = torch.nn.Sequential(torch.nn.Linear(1, 1))\nx = {net[0].bias: {'mean': torch.ones(2)}}"
    script = planted(True, "(x[net[0].bias]['mean'].add_(1), y)[1]", "net[0].weight * len(x)", setup)
    assert first_verdict(script).failure.message.startswith("x[net.0.bias]['mean']: ")
