"""Real torch, with planted compiler bugs and with programs that must not be taken for one."""

from pathlib import Path

import pytest
from support import planted

HALF_WRITTEN = "torch.cat([x, torch.empty_like(x)])"
DEEP = "torch.layer_norm(x @ x @ x @ x @ x @ x, [n])"
WITH_F = "import torch.nn.functional as F\nx = torch.randn(n)"
FIRST_TRUE = "x = torch.arange(n) > 5"
# Rounding decides on which side of the threshold the first element lies, and no other.
STEP = "(x.sin() > float.fromhex('0x1.aed54cp-1')) + x.cos()"
AT_A_THRESHOLD = "x = torch.linspace(1, 0, 400)"
TWO_TIED = "x = torch.tensor([0.0, 2, 2])"
QUICK = "torch.compile(torch.sin, backend='eager')(torch.ones(3))"
CANCELLING_BIAS = """
norm = torch.compile(torch.nn.BatchNorm2d(4), backend="aot_eager_decomp_partition")
norm(torch.rand(4, 4, 2, 2)).square().mean().backward()
"""
DRAWS_A_SIZE = """
def draws_more(graph, inputs):
    return lambda *args: (torch.rand(1), graph(*args))[1]

torch.compile(lambda: torch.ones(int(torch.randint(1, 10_000, ()))), backend=draws_more)()
"""
FORGETFUL_SUBCLASS = """
class Forgetful(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return torch.Tensor.__torch_function__(func, (), args, kwargs)

torch.compile(lambda x: x + 1, backend="eager")(torch.ones(3).as_subclass(Forgetful))
"""


@pytest.mark.parametrize(
    ("script", "exception"),
    [
        (planted(True, "y * 0", "x * 1e-5"), "wrong output"),
        (planted(True, "y + 5", "x * 0 + 100000"), "wrong output"),
        (planted(True, "y + 5", "(x * 0).long() + 10**9"), "wrong output"),
        (planted(True, "y.where(y > 1e3, 0)", "x.abs() * torch.tensor([1e6] + [1e-2] * 19)"), "wrong output"),
        (planted(True, "y * 1.25", setup="x = torch.randn(n).bfloat16()"), "wrong output"),
        (planted(True, "y * 1.1", DEEP, "x = torch.randn(n, n).bfloat16()"), "wrong output"),
        (planted(True, "y * 1.01", "F.dropout(x) + 1", WITH_F), "wrong output"),
        (planted(True, "y.nan_to_num()", "x.log()"), "wrong output"),
        (planted(True, "y + 1", "x.char()", "x = torch.tensor([5.0, 1e9])"), "wrong output"),
        (planted(True, "y + 1", "{'a': [x.sin(), 3]}"), "wrong output"),
        (planted(True, "y * 0", "x.argmax()", TWO_TIED), "wrong output"),
        (planted(True, "y * 0 + 1", "x.topk(2)[1]", TWO_TIED), "wrong output"),
        (planted(True, "y + 1", "x.int().argmax()", FIRST_TRUE), "wrong output"),
        (planted(True, "y - 1", "x.max(0).indices + torch.arange(n).sin()", FIRST_TRUE), "wrong output"),
        (planted(True, "y.flip(0)", STEP, AT_A_THRESHOLD), "wrong output"),
        (planted(True, "y + 9", "x.argmax() + x.sin()", TWO_TIED), "wrong output"),
        (planted(True, "y + 1", "x * 2", "import numpy\nx = numpy.ones(n)"), "wrong output"),
        (planted(True, "(y.long() - 2).to(torch.uint64)", "x.to(torch.uint64)", "x = torch.arange(n)"), "wrong output"),
        (planted(True, "y.double()"), "wrong output dtype"),
        (planted(True, "y[None]"), "wrong output shape"),
        (planted(True, "(args[0].add_(1), y)[1]"), "wrong state"),
        (
            planted(True, "(x.running_mean.add_(1), y)[1]", "x(torch.ones(3, 2))", "x = torch.nn.BatchNorm1d(2)"),
            "wrong state",
        ),
        (
            planted(True, "2 * y - y.detach()", setup="x = torch.randn(n).requires_grad_()")
            + "result.sum().backward()",
            "wrong gradient",
        ),
        (planted(True, "-y * 20", "torch.linalg.cond(x.atan())", "x = torch.ones(2, 2)"), "wrong output"),
        (planted(True, "1 / 0"), "ZeroDivisionError"),
        (
            "def slips(*args):\n    assert False\ntorch._dynamo.eval_frame.OptimizedModule._initialize = slips\n"
            "torch.compile(torch.nn.ReLU(), backend='eager')(torch.ones(3))",
            "AssertionError",
        ),
        (planted(True, "__import__('ctypes').string_at(0)"), "SIGSEGV"),
        (planted(True, "__import__('os').abort()"), "SIGABRT"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_a_planted_bug_fails(first_verdict, script, exception):
    found = first_verdict(script)
    assert (found.trial.status, found.failure.exception) == ("fail", exception), found.trial


def test_two_values_that_differ_are_shown_with_enough_digits(first_verdict):
    found = first_verdict(planted(True, "y + 2**-30", "x * 1", "x = torch.ones(1).double()"))
    assert "compiled 1.0000000009313226, eager 1," in found.failure.message


@pytest.mark.parametrize(
    "script",
    [
        planted(True, "y + 1", "x.argmax()", TWO_TIED),
        planted(True, "y + (torch.arange(400) == 0)", STEP, AT_A_THRESHOLD),
        planted(True, "y * (1 + 2e-7)"),
        planted(True, "(args[0].double() + 1e4 - 1e4).float()", "x + 1e4 - 1e4"),
        planted(True, "args[0].clone()", "x * 6e4 / 6e4", "x = torch.full((n,), 3.0).half()"),
        planted(True, "y.nan_to_num(0, 0)", "x * 6e4 / 6e4", "x = torch.full((n,), 3.0).half()"),
        planted(True, "y + torch.tensor([0, 1]).char()", "x.char()", "x = torch.tensor([5.0, 1e9])"),
        planted(True, "y + 1", "torch.tensor([5.0, 6, 7]).gather(0, x.argmax()[None])", TWO_TIED),
        planted(True, "y.index_fill(0, torch.tensor(n), torch.nan)", HALF_WRITTEN),
        planted(True, "y.index_fill(0, torch.tensor(n), 2**40)", HALF_WRITTEN, "x = torch.arange(n)"),
        planted(False, body="F.dropout(x + 0 * torch.rand(1) if torch.compiler.is_compiling() else x)", setup=WITH_F),
        planted(True, "y.clone()", "torch.dropout(x, 0.5, False)", "x = torch.ones(n).requires_grad_()"),
        planted(True, "y + 1", "F.adaptive_max_pool2d(x.view(1, 1, n), 1, True)[1]", f"{WITH_F} * 0"),
        planted(True, "y + 1e-7", "(lambda g: g - g)(F.gelu(x + 5))", WITH_F),
        "f = torch.compile(lambda x, *out: torch.frexp(x + 1, out=out), backend='eager')\n"
        "f(torch.randn(9), torch.empty(0), torch.empty(0).int())",
        CANCELLING_BIAS,
        FORGETFUL_SUBCLASS,
        planted(True, "y * 20", "torch.linalg.cond(x.atan())", "x = torch.ones(2, 2)"),
        f"{QUICK}\nraise SystemExit(0)",
        f"import os, subprocess, sys\nprint('x' * 50_000_000)\nassert not sys.stdin.read()\nos.chdir('/')\n"
        f"subprocess.Popen(['sleep', '999'], start_new_session=True)\n{QUICK}",
    ],
    ids=[
        "tie",
        "the other side of a threshold",
        "rounding",
        "better than eager",
        "overflow in eager",
        "another overflow",
        "undefined cast",
        "value that follows a tie",
        "unwritten floats",
        "unwritten integers",
        "other draws when compiled",
        "a copy for an argument",
        "tie in a pool",
        "a product fused into its own difference",
        "two empty tensors that grow",
        "a bias whose gradient cancels",
        "a subclass that answers with plain tensors",
        "near a pole",
        "exit at the end",
        "unruly",
    ],
)
def test_no_false_alarm(verdict, script):
    found = verdict(script)
    assert found.trial.status == "pass", found.trial


@pytest.mark.parametrize(
    ("script", "status", "reason"),
    [
        ("print(1)", "inconclusive", "nothing was compiled"),
        ("torch.compile(torch.sin, disable=True)(torch.ones(3))", "inconclusive", "nothing was compiled"),
        (f"import sys\n{QUICK}\nsys.exit()\n{QUICK}", "inconclusive", "exited early"),
        (f"import os\n{QUICK}\nos._exit(0)", "inconclusive", "exited early"),
        (DRAWS_A_SIZE, "inconclusive", "other random numbers"),
        (planted(True, "y + (torch.arange(400) == 9) * 2", STEP, AT_A_THRESHOLD), "inconclusive", "make it jump"),
        (planted(True, "y - 1", "x.argmax() + x.sin()", TWO_TIED), "inconclusive", "several tied values"),
        (planted(True, "y + 0.5", "x.topk(1)[1] + x.sin()", TWO_TIED), "inconclusive", "several tied values"),
        (
            "from functorch.compile import aot_function\n"
            "aot_function(torch.sin, lambda graph, inputs: lambda x: 1 / 0)(torch.ones(3))",
            "inconclusive",
            "calls AOTAutograd itself",
        ),
        ("import no_such_package", "inconclusive", "package is missing"),
        ("torch.ones(2**46)", "inconclusive", "out of memory"),
        (
            f"{QUICK}\ntorch._dynamo.config.suppress_errors = True\n"
            "torch.compile(lambda x: x + 1, backend=lambda g, i: 1 / 0)(torch.ones(3))",
            "inconclusive",
            "fell back",
        ),
        (
            "f = torch.compile(lambda x, s: x + len(s), backend='eager')\n"
            "for n in range(12):\n    f(torch.ones(1), 'a' * n)",
            "inconclusive",
            "recompile limit",
        ),
        (
            "torch._inductor.config.cpp.cxx = (None, '/no/compiler')\ntorch.compile(torch.cos)(torch.ones(64))",
            "inconclusive",
            "no C++ compiler",
        ),
        (planted(True, "y * (1 + 2e-7)") + "assert torch.equal(result, x.sin())", "inconclusive", "script's own check"),
        ("torch.compile(torch.mm)(torch.ones(2, 3), torch.ones(2, 3))", "invalid", "cannot be multiplied"),
        (f"{QUICK}\nassert False", "invalid", "eager fails too"),
        ("torch.compile(torch.sin, backend='none such')", "invalid", "names a backend that this torch lacks"),
        (
            "x = torch.ones(3, requires_grad=True) * 2\ny = torch.compile(torch.sin, backend='aot_eager')(x)\n"
            "x.add_(1)\ny.sum().backward()",
            "invalid",
            "modified by an inplace",
        ),
        (f"{QUICK}\n__import__('ctypes').string_at(0)", "invalid", "eager fails too"),
    ],
    ids=lambda value: value if len(value) < 22 else "",
)
def test_neither_a_pass_nor_a_bug(verdict, script, status, reason):
    trial = verdict(script).trial
    assert trial.status == status and reason in trial.reason, trial


def test_unwritten_memory_excuses_no_error_beside_it(first_verdict):
    assert first_verdict(planted(True, "y + 0.01", HALF_WRITTEN)).trial.reason.startswith("20 of 40 elements differ")


def test_an_error_that_the_script_catches_still_fails(verdict):
    script = (
        "try:\n    torch.compile(torch.sin, backend=lambda g, i: 1 / 0)(torch.ones(3))\nexcept Exception:\n    pass"
    )
    assert verdict(script).failure.exception == "ZeroDivisionError"


def test_a_hang_is_a_timeout_with_its_stack(verdict):
    found = verdict(
        "import time\ndef slow(graph, inputs):\n    time.sleep(999)\n"
        "torch.compile(torch.sin, backend=slow)(torch.ones(3))",
        timeout=4,
    )
    assert (found.trial.kind, found.failure.stage) == ("timeout", "dynamo") and "in slow" in found.failure.traceback


def test_no_thread_of_ours_runs_beside_the_program(verdict):
    script = (
        f"import threading\n{QUICK}\nassert [each.name for each in threading.enumerate() if 'check' in each.name] == []"
    )
    assert verdict(script).trial.status == "pass"


def test_a_slow_script_is_no_hang(verdict):
    assert verdict(f"import time\n{QUICK}\ntime.sleep(999)", timeout=2).trial.status == "inconclusive"


def test_memory_limit(verdict):
    trial = verdict("import time\nx = torch.ones(400 << 20)\ntime.sleep(999)", memory_limit="1G").trial
    assert trial.status == "inconclusive" and "--memory-limit" in trial.reason


def test_a_wavering_failure_is_flaky(verdict):
    trial = verdict(
        "runs = open('runs', 'a')\nprint(end='x', file=runs, flush=True)" + planted("runs.tell() % 2"), in_place=True
    ).trial
    assert (trial.status, trial.failed_attempts, trial.attempts) == ("flaky", 3, 5)


def test_tolerances_can_be_set(first_verdict):
    script = planted(True, "y * 1.001")
    assert [first_verdict(script, rtol=rtol).trial.status for rtol in (None, 0.01)] == ["fail", "pass"]


def test_an_empty_comparison_is_flagged(verdict):
    assert "all outputs are zero" in verdict(planted(False, body="x * 0")).trial.warnings[0]


def test_options_override_the_script(verdict):
    script = "def f(x):\n    print()\n    return x + 1\ntorch.compile(f, backend='eager')(torch.ones(1))"
    assert verdict(script, fullgraph=True).failure.stage == "dynamo"
    assert verdict(planted(True), backend="eager").trial.status == "pass"


def test_arguments_and_neighbours(verdict):
    Path("helper.py").write_text("import torch\nf = torch.compile(torch.sin, backend='eager')")
    script = "import sys, helper\nassert sys.argv[1:] == ['--n', '3']\nhelper.f(torch.ones(3))"
    assert verdict(script, args=["--n", "3"]).trial.status == "pass"


def test_a_sum_whose_terms_cancel_may_leave_another_remainder_but_not_lose_a_term(first_verdict):
    setup = "x = torch.randn(28, 32); x = x - x.mean(0)"
    assert first_verdict(f"{setup}\ntorch.compile(lambda x: x.sum(0))(x)").trial.status == "pass"
    assert first_verdict(planted("True", "y + 1e-4", "x.sum(0)", setup)).trial.status == "fail"
