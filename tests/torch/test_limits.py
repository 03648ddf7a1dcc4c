"""Graph breaks, recompiles and run times, as real torch reports them."""

from pathlib import Path

import pytest
from support import ROOT

from compilecheck.diagnose import reduce, size
from compilecheck.targets.values import Dim

CASES = ROOT / "tests" / "cases"


def test_a_function_that_hits_the_recompile_limit_is_named_with_its_guard(verdict):
    trial = verdict(CASES / "programs" / "recompile_limit.py", backend="eager").trial
    assert trial.status == "inconclusive" and "f (recompile_limit.py:" in trial.reason and "tag == " in trial.reason
    (found,) = trial.recompiles
    assert (found.count, found.subject, found.outlook, found.hit_limit) == (7, "tag", "each value", True)
    assert found.values[:2] == ["'request-0'", "'request-1'"] and found.user_line.source == "def f(p, tag):"


def test_a_break_in_a_loop_says_why_nothing_was_compiled(verdict):
    trial = verdict(CASES / "programs" / "break_in_loop.py", backend="eager").trial
    assert trial.status == "inconclusive" and "a graph break in f (break_in_loop.py:" in trial.reason
    (found,) = trial.graph_breaks
    assert (found.reason, found.skipped) == ("Data-dependent branching", ["f"]) and found.hints
    assert found.user_line.source.startswith("if x.sum() > 0")


def test_a_break_counts_once_and_a_dynamic_shape_is_ordinary(verdict):
    script = """
        def helper(x):
            x = x + 1
            print(end="")
            return x
        f = torch.compile(lambda x: helper(x * 2), backend="eager")
        for n in (4, 5, 6, 7):
            f(torch.ones(n))
    """
    trial = verdict(script, max_graph_breaks=1).trial
    assert trial.status == "pass" and trial.coverage.graph_breaks == 1
    assert (trial.graph_breaks[0].function, trial.graph_breaks[0].user_line.source) == ("helper", 'print(end="")')
    assert {(each.count, each.guard, each.outlook) for each in trial.recompiles} == {(1, "x.size(0) == 4", "dynamic")}


def test_a_counter_in_a_module_never_stops_recompiling(verdict):
    script = """
        class Counting(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.calls = 0
            def forward(self, x):
                self.calls += 1
                return x * self.calls
        model = torch.compile(torch.nn.Sequential(Counting()), backend="eager")
        for _ in range(3):
            model(torch.ones(2))
    """
    trial = verdict(script, max_recompiles=1).trial
    assert (trial.status, trial.kind, trial.coverage.recompiles) == ("fail", "limit", 2)
    assert [(each.subject, each.outlook) for each in trial.recompiles] == [("self[0].calls", "each value")]


def test_our_own_wrappers_add_no_break_and_no_recompile(verdict):
    script = """
        def first(x): return x.sin()
        def second(x): return x.cos()
        parts = [torch.compile(each, backend="eager") for each in (first, second)]
        @torch.compile(backend="eager")
        def step(x):
            for part in parts:
                x = part(x)
                print(end="")
            x.sum().backward()
        step(torch.ones(3, requires_grad=True))
    """
    trial = verdict(script).trial
    assert [each.user_line.source for each in trial.graph_breaks] == ['print(end="")'] and not trial.recompiles


def test_compiled_functions_inside_another_keep_their_own_recompiles(verdict):
    script = """
        @torch.compile(backend="eager")
        def inner(x, tag): return x + len(tag)
        @torch.compile(backend="eager")
        def outer(x):
            for tag in "abc":
                print(end="")
                x = inner(x, tag)
            return x
        outer(torch.ones(3))
    """
    assert [(each.function, each.count) for each in verdict(script).trial.recompiles] == [("inner", 2)]


def test_a_function_without_tensor_operations_is_named(verdict):
    trial = verdict("@torch.compile(backend='eager')\ndef same(x): return x\nsame(torch.ones(2))").trial
    assert trial.status == "inconclusive" and "same (script.py:3) has no tensor operation" in trial.reason


SLOW = """
    import time
    torch.set_num_threads(1)
    def backend(graph, inputs):
        def run(*args):
            time.sleep(0.01)
            return graph(*args)
        return run
    model = torch.nn.Linear(8, 8)
    steps = torch.zeros(())
    @torch.compile(backend=backend)
    def f(x):
        steps.add_(1)
        return model(x)
    f(torch.ones(4, 8)).sum().backward()
    assert steps == 1 and model.bias.grad.sum() == 32
"""


def test_a_planted_slowdown_fails_with_its_interval_and_leaves_the_program_as_it_was(verdict):
    trial = verdict(SLOW, max_slowdown=1.5).trial
    assert (trial.status, trial.kind, trial.attempts) == ("fail", "limit", 2), trial.reason
    (timing,) = trial.timings
    assert 1.5 < timing.low <= timing.ratio <= timing.high and timing.backward and timing.inputs == "float32[4, 8]"
    assert timing.eager_peak_bytes > 0 and timing.compiled_peak_bytes > 0


def test_a_call_that_recompiles_when_it_is_repeated_gets_no_time(verdict):
    script = """
        log = []
        @torch.compile(backend="eager")
        def f(x):
            log.append(1)
            return x + len(log)
        f(torch.ones(2))
    """
    trial = verdict(script, max_slowdown=1.5).trial
    assert trial.status == "inconclusive" and "f could not be timed" in trial.reason and not trial.timings


def test_a_scenario_carries_its_limits(session):
    Path("scenario_breaks.py").write_text(
        "import torch\nfrom compilecheck import Case, scenario\n@scenario(max_graph_breaks=0)\n"
        "def breaks():\n    return Case(lambda x: x * x.sum().item(), torch.ones(2), backend='eager')\n"
    )
    found = session.oracle.ask(session.open("scenario_breaks.py", {}))
    assert (found.trial.kind, found.failure.location.line, found.failure.location.call) == ("limit", 5, None)


@pytest.mark.long
def test_the_size_at_which_the_graph_starts_to_break(session, request_for):
    script = """
        n = 8
        @torch.compile(backend="eager")
        def f(x):
            x = x + 1
            return x / x.sum().item() if len(x) > 12 else x
        f(torch.ones(n))
    """
    (edge,) = size.bisect(session, request_for(script, max_graph_breaks=0), Dim("n", (1, 32))).answer.boundaries
    assert (edge.passing, edge.failing) == (12, 13)


@pytest.mark.long
def test_a_graph_break_is_reduced_to_a_script_that_keeps_its_backend(session, request_for):
    script = """
        layer = torch.nn.Linear(4, 4)
        @torch.compile
        def f(x):
            x = layer(x)
            return x / x.sum().item()
        f(torch.ones(4))
    """
    found = reduce.reduce_program(session, request_for(script, max_graph_breaks=0)).answer.reduction
    assert found.verified and ".item()" in found.source, found
    assert "Linear" not in found.source and "backend" not in found.source


@pytest.mark.long
def test_a_schedule_that_changes_betas_is_traced_to_the_users_function(verdict):
    trial = verdict(CASES / "programs" / "onecycle_optimizer_recompiles.py").trial
    assert "update (" in trial.reason and "['betas'][0]" in trial.reason
    assert (trial.recompiles[0].outlook, trial.recompiles[0].hit_limit) == ("each value", True)
