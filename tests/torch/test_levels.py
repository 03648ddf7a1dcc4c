"""Each level judges by itself, does no harm, and leaves the verdict to the others where it cannot run."""

from dataclasses import replace

import pytest
from support import CASES, pinned, planted

EAGER = "@torch.compile(backend='eager')"
# Inductor computes relu as x + 1.
BAD_RELU = "torch._inductor.config.cpp.inject_relu_bug_TESTING_ONLY = 'accuracy'\n"


TRAINS = """
net = torch.nn.Sequential(torch.nn.Linear(300, 300), torch.nn.Dropout(0.3), torch.nn.ReLU()).to(torch.bfloat16)
torch.compile(net)(torch.randn(300, 300).bfloat16()).float().square().sum().backward()
"""


@pytest.mark.parametrize("level", ["kernels", "graph", "call"])
def test_a_level_judges_dropout_with_the_compilers_own_numbers(verdict, only, level):
    only(*dict.fromkeys(["kernels", level]))
    trial = verdict(TRAINS + "assert not torch._inductor.config.fallback_random").trial
    assert (trial.status, trial.attempts, trial.coverage.gradients) == ("pass", 1, 1), trial
    assert level in trial.coverage.levels


def test_the_kernels_find_one_wrong_element_among_many(first_verdict, only):
    only("kernels")
    script = BAD_RELU + "x = -torch.ones(300, 400)\nx[17, 399] = 5\ntorch.compile(lambda x: x.relu())(x)"
    assert "at least 1 of 120000 elements differ; worst at [17, 399]" in first_verdict(script).failure.message


@pytest.mark.long
def test_random_operators_of_every_kind_are_repeated(verdict):
    script = """
        import torch.nn.functional as F
        from torch.utils.checkpoint import checkpoint
        layer = torch.nn.TransformerEncoderLayer(8, 2, 8, dropout=0.2)
        @torch.compile
        def noisy(x):
            a = torch.randn_like(x) + torch.randint(-5, 99, x.shape) + torch.empty_like(x).uniform_(2, 3)
            b = torch.bernoulli(x.sigmoid()) + F.gumbel_softmax(x) + F.dropout(x.transpose(0, 1)).transpose(0, 1)
            c = torch.compiler.disable(F.dropout)(checkpoint(layer, x, use_reentrant=False))
            return a + b + F.dropout(c) + torch.randperm(8) + F.dropout1d(x)
        noisy(torch.randn(6, 4, 8, requires_grad=True)).sum().backward()
    """
    trial = verdict(script).trial
    assert (trial.status, trial.coverage.uncompared, trial.coverage.gradients) == ("pass", [], 1), trial


def test_random_numbers_of_another_distribution_fail(first_verdict):
    script = """
        from torch._inductor.decomposition import select_decomp_table
        select_decomp_table()[torch.ops.aten.randn_like.default] = lambda x, **_: torch.randn(x.shape) * 1.5
        torch.compile(lambda x: torch.randn_like(x))(torch.ones(20_000))
    """
    assert "another distribution" in first_verdict(script).failure.message


@pinned
def test_the_kernels_alone_see_that_backward_has_another_mask(first_verdict, only):
    only("kernels")
    failure = first_verdict(CASES / "verdicts" / "memory_budget_dropout_wrong_grad.py").failure
    assert failure.exception == "wrong gradient" and "another mask" in failure.message


def test_a_custom_operator_runs_once_and_what_it_is_sent_is_compared(first_verdict):
    script = """
        calls = []
        @torch.library.custom_op("test::store", mutates_args=("cache",))
        def store(cache: torch.Tensor, x: torch.Tensor) -> None:
            calls.append(cache.add_(x))
        step, cache = torch._dynamo.optimize()(lambda cache, x: store(cache, x.relu())), torch.zeros(9)
        for _ in range(3):
            step(cache, torch.ones(9))
        assert len(calls) == 3
    """
    trial = first_verdict(script).trial
    assert (trial.status, trial.coverage.compared) == ("pass", 3), trial
    assert "of test.store" in first_verdict(f"        {BAD_RELU}{script}").failure.message


@pytest.mark.parametrize(
    ("setup", "effect", "check"),
    [
        ("rows = iter(range(9))", "next(rows)", "next(rows) == 2"),
        ("take = (n for n in range(9)).__next__", "take()", "take() == 2"),
        ("log = open('log', 'w')", "log.write('x')", "log.tell() == 2"),
        ("", "open('log', 'a').write('x')", "open('log').read() == 'xx'"),
        ("import queue\nsent = queue.Queue()", "sent.put(1)", "sent.qsize() == 2"),
        ("import os", "os.mkdir(f'step{len(os.listdir())}')", "len(os.listdir()) == 3"),
    ],
    ids=lambda each: each[:14],
)
def test_a_call_with_a_side_effect_is_left_to_the_lower_levels(verdict, setup, effect, check):
    script = f"{setup}\n@torch.compiler.disable\ndef act():\n    {effect}\n{EAGER}\ndef f(x):\n    act()\n"
    trial = verdict(script + f"    return x + 1\nf(torch.ones(2)), f(torch.ones(2))\nassert {check}").trial
    assert (trial.status, trial.coverage.levels, trial.warnings) == ("pass", ["graph"], []), trial
    assert "twice" in trial.coverage.uncompared[0]


def test_an_iterator_that_a_call_only_holds_costs_no_level(verdict):
    script = f"{EAGER}\ndef f(state):\n    return state['x'] + 1\nf(dict(x=torch.ones(2), rows=iter([1])))"
    assert verdict(script).trial.coverage.levels == ["graph", "call"]


def test_the_end_of_an_iterator_reaches_the_program(verdict):
    script = """
        rows = (torch.ones(2) for _ in range(2))
        take = torch.compiler.disable(lambda: next(rows))
        step = torch.compile(lambda: take() + 1, backend="eager")
        try:
            while True:
                step()
        except StopIteration:
            pass
    """
    assert verdict(script).trial.status == "pass"


def test_a_failure_that_only_our_replay_brings_about_is_none(verdict):
    script = f"""
import os
os.counted = 0  # where no copy reaches
@torch.compiler.disable
def count():
    os.counted += 1
{EAGER}
def f(x):
    count()
    return x + 1
f(torch.ones(2))
[0][os.counted - 1]
"""
    trial = verdict(script).trial
    assert (trial.status, trial.coverage.levels) == ("pass", ["graph"]), trial
    assert "never when it was only watched" in trial.warnings[0]


def test_a_backward_pass_that_the_compiler_traces_is_not_the_programs(session, request_for):
    script = """
        @torch.compile
        def f(x):
            y = x.sin()
            torch._dynamo.graph_break()
            return y.sin()
        f(torch.ones(3, requires_grad=True))
    """
    trial = session.oracle.ask(replace(request_for(script), role="watched")).trial
    assert trial.status == "pass", trial


def test_a_replay_that_runs_out_of_memory_drops_its_level(verdict):
    script = "def f(x):\n    if not torch.compiler.is_compiling():\n        torch.ones(2**46)\n    return x + 1\n"
    trial = verdict(script + "torch.compile(f, backend='eager')(torch.ones(2))").trial
    assert (trial.status, trial.coverage.levels) == ("pass", ["graph"]), trial
    assert "too little memory" in trial.coverage.uncompared[0]


def test_a_twin_that_runs_out_of_memory_starts_again_in_main_memory(first_verdict, only):
    only("kernels")
    script = """
        from compilecheck.worker.compare.kernels.twin import Twin
        compute = Twin._compute
        def crowded(twin, node, where):
            if where == "where it belongs":
                raise torch.OutOfMemoryError
            return compute(twin, node, where)
        Twin._compute = crowded
        torch.compile(lambda x: x.relu())(torch.ones(9))
    """
    assert first_verdict(script).trial.status == "pass"
    assert first_verdict(f"        {BAD_RELU}{script}").trial.kind == "mismatch"


@pytest.mark.parametrize("effect", ["", "net.weight.add_(1)"])
def test_large_weights_are_lent_to_a_replay_but_never_written(verdict, effect):
    script = f"""
net = torch.nn.Linear(1024, 1024, bias=False)
before = net.weight.detach().clone()
{EAGER}
def f(x):
    {effect}
    return net(x)
with torch.no_grad():
    f(torch.ones(1024))
assert torch.equal(net.weight, before + {bool(effect)})
"""
    trial = verdict(script).trial
    assert (trial.status, trial.coverage.levels, trial.warnings) == ("pass", ["graph", "call"], []), trial


def test_a_graph_is_judged_where_its_call_cannot_be(verdict):
    setup = "x, rows = torch.randn(n), (each for each in [1])\ntake = torch.compiler.disable(lambda: next(rows))"
    found = verdict(planted(True, body="take() * x.sin()", setup=setup))
    assert found.trial.kind == "mismatch" and "the one that Dynamo captured" in found.failure.explanation.text


def test_one_compared_function_is_no_pass_for_another(verdict):
    script = """
        @torch.library.custom_op("test::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            return 2 * x
        twice.register_fake(torch.empty_like)
        def unchecked(x):
            return twice(x)
        torch.compile(torch.sin, backend="eager")(torch.ones(3))
        torch._dynamo.optimize("eager")(unchecked)(torch.ones(3))
    """
    trial = verdict(script).trial
    assert trial.status == "inconclusive" and "of unchecked ran, and could not be compared" in trial.reason, trial


def test_other_numbers_in_one_of_several_graphs_are_no_failure(verdict):
    script = """
        from compilecheck.worker.compare.philox import NodeNumbers
        values = NodeNumbers.values
        NodeNumbers.values = lambda numbers: values(numbers).flip(0) if numbers.count == 99 else values(numbers)
        @torch.compile
        def noisy(x):
            large = torch.rand(50) * 1000
            torch._dynamo.graph_break()
            return torch.cat([large, x + torch.rand_like(x)])
        noisy(torch.ones(99))
    """
    trial = verdict(script).trial
    assert trial.status == "inconclusive" and "random numbers" in trial.reason, trial


def test_other_numbers_in_a_library_call_alone_are_no_failure(verdict):
    script = """
        from compilecheck.worker.compare.kernels.playback import Playback
        from compilecheck.worker.compare import generators
        state_for, other = Playback.state_for, generators.state()
        torch.rand(9)
        Playback.state_for = lambda playback, name: other if name == "randperm" else state_for(playback, name)
        torch.compile(lambda x: torch.rand_like(x) * 1000 + torch.randperm(99))(torch.ones(99))
    """
    trial = verdict(script).trial
    assert trial.status == "inconclusive" and "other random numbers" in trial.reason, trial


def test_the_kernels_are_compared_in_later_calls_too_once_a_higher_level_has_given_up(verdict):
    script = """
        from compilecheck.worker.compare.call_evidence import CallEvidence
        CallEvidence.drawing_as_compiled = None
        compiled = torch.compile(lambda x: x.sin() + 1)
        for _ in range(2):
            compiled(torch.randn(4))
    """
    coverage = verdict(script).trial.coverage
    assert (coverage.levels, coverage.compared, coverage.calls) == (["kernels"], 2, 2)


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ("lowerings[torch.ops.aten.tanh.default] = lowerings[torch.ops.aten.sin.default]", "fail"),
        ("philox._ROUNDS = 7", "inconclusive"),  # as if torch had changed its generator
    ],
)
def test_an_error_as_large_as_dropouts_noise_is_told_from_other_random_numbers(first_verdict, change, status):
    script = f"""
        from torch._inductor.lowering import lowerings
        from compilecheck.worker.compare import philox
        {change}
        torch.compile(lambda x: torch.nn.functional.dropout(x * 2, 0.1).tanh())(torch.randn(300))
    """
    trial = first_verdict(script).trial
    assert trial.status == status, trial


@pytest.mark.parametrize(
    ("when_compiled", "status"),
    [
        ("dropout(x, 0.1) * 1.3", "fail"),
        ("dropout(x.t().contiguous(), 0.1).t()", "inconclusive"),  # the same numbers, rightly used in other places
    ],
)
def test_dropout_hides_no_difference_in_the_python_around_a_graph(first_verdict, when_compiled, status):
    script = f"""
        from torch.nn.functional import dropout
        function = lambda x: {when_compiled} if torch.compiler.is_compiling() else dropout(x, 0.1)
        torch.compile(function)(torch.randn(30, 20))
    """
    trial = first_verdict(script).trial
    assert trial.status == status, trial
