"""Size, scope, stage and reduction, against real torch."""

import textwrap
from dataclasses import replace
from pathlib import Path

import pytest
from support import CASES, pinned, planted

from compilecheck.diagnose import probing, recorded, reduce, scope, size, stage
from compilecheck.diagnose.finding import Finding, establish
from compilecheck.protocol.probes import EagerForward
from compilecheck.targets import recording
from compilecheck.targets.values import Dim


def test_bare_dim_finds_the_size_that_matters(session, request_for):
    script = planted("y.shape[1] > 12 and y.shape[1] % 4", setup="x = torch.randn(3, n + 1)")
    size.bisect(session, request_for(script), Dim(bounds=(1, 28)), explain=False)
    assert [rule.text for rule in session.report().rules] == ["n >= 12 and n % 4 != 3"]
    assert [(each.param, each.matters) for each in session.report().scope] == [("x_dim0", False)]


@pinned
def test_a_size_does_not_pass_by_the_luck_of_one_draw(session, request_for):
    """With seed 0, the first element is the largest up to n = 7, and its index is right by chance."""
    script = "import torch\ntorch.manual_seed(0)\nn = 8\ntorch.compile(torch.argmax)(torch.randn(2, n).t())\n"
    request = replace(request_for(script), target=recording.of_text(script, False, False))
    assert session.oracle.ask(request.at(n=4)).trial.status == "pass"
    found = recorded.with_more_draws(establish(session, request).answer)
    (edge,) = size.bisect(session, found.request, Dim("n", (1, 4)), explain=False).answer.boundaries
    assert (edge.passing, edge.failing) == (1, 2)


def test_a_fresh_process_that_disagrees_withholds_the_boundary(session, request_for):
    forked = "any(frame.name == '_serve_many' for frame in traceback.extract_stack())"
    script = f"import traceback\nforked = {forked}" + planted("forked and len(y) > 9")
    size.bisect(session, request_for(script), Dim("n", (7, 12)), explain=False)
    assert not session.report().boundaries and not session.report().rules
    assert session.report().ranges[0].reason == "a fresh process disagreed"


def test_a_timeout_is_growth_not_a_boundary(session, request_for):
    script = """
        import time
        n = 2
        def slow(graph, inputs):
            time.sleep(999 * (n > 3))
            return graph
        torch.compile(torch.sin, backend=slow)(torch.ones(n))
    """
    result = size.bisect(session, request_for(script, timeout=4), Dim("n", (1, 4096)))
    (growth,) = session.report().growth
    assert not session.report().boundaries and not session.report().rules and result.conclusion == "found"
    assert growth.timed_out == 4 and [point[0] for point in growth.points] == [1, 2, 3]
    assert growth.time_spent["dynamo"] > 0.9


def test_scope_over_choices(session, request_for):
    script = "import sys\nwide = True" + planted("wide")
    found = establish(session, request_for(script)).answer
    scope.find(session, found)
    assert {each.param: each.matters for each in session.report().scope} == {"wide": True, "n": False}


@pinned
@pytest.mark.parametrize(
    ("case", "operator", "line"),
    [
        ("transposed_argmin_wrong_index", "argmin", 6),
        pytest.param("argmax_in_larger_graph", "argmax", 7, marks=pytest.mark.long),
    ],
)
def test_stage_and_reduction_of_a_wrong_index(session, request_for, case, operator, line):
    found = establish(session, request_for(CASES / "cpu" / f"{case}.py")).answer
    stage.ablate(session, found)
    ablation = session.report().ablation
    assert (ablation.first_failing_backend, ablation.culprit) == (
        "inductor",
        f"the lowering of aten.{operator}.default",
    )
    assert (ablation.direction, ablation.user_line.line) == ("forward", line)
    reduce.reduce(session, found)
    result = session.report().reduction
    assert result.operators <= 4 and result.lines <= 20 and "assert_close" in result.source
    assert result.verified == "with plain python in a fresh process"


@pinned
@pytest.mark.parametrize(
    ("case", "backend", "culprit"),
    [
        ("backward_mutates_saved_output_partitioner", "aot_eager", "the partitioner"),
        ("lerp_bool_endpoints_decomp_error", "aot_eager_decomp_partition", "the decomposition of aten.lerp.Tensor"),
        pytest.param(
            "int_softmax_eager_rejects",
            "aot_eager_decomp_partition",
            "the decomposition of aten._softmax.default",
            marks=pytest.mark.long,
        ),
    ],
)
def test_first_failing_backend(session, request_for, case, backend, culprit):
    stage.ablate(session, establish(session, request_for(CASES / "cpu" / f"{case}.py")).answer)
    assert (session.report().ablation.first_failing_backend, session.report().ablation.culprit) == (backend, culprit)


@pytest.mark.long
def test_a_script_is_reduced_with_its_neighbour_written_in(session, request_for):
    tally = (
        (CASES / "cpu" / "backward_mutates_saved_output_partitioner.py").read_text().partition("value = torch.randn")[0]
    )
    Path("layers.py").write_text(tally + "def unused():\n    return 1\n")
    script = """
        from layers import step
        noise = torch.ones(5).sum()
        print(torch.compile(step, backend="aot_eager")(torch.randn(32, requires_grad=True)), noise)
    """
    reduce.reduce(session, establish(session, request_for(textwrap.dedent(script))).answer)
    result = session.report().reduction
    assert result.verified and "class Tally" in result.source
    assert not any(word in result.source for word in ("layers", "unused", "noise", "32")), result.source


@pytest.mark.long
def test_an_error_of_many_pages_is_confirmed_and_quoted_from_its_start(session, request_for):
    script = """
        def wordy(graph, inputs):
            raise RuntimeError("no matching function" + "\\nnote: a candidate" * 10_000)
        torch.compile(torch.sin, backend=wordy)(torch.ones(2))
    """
    reduction = reduce.reduce(session, establish(session, request_for(script)).answer).answer.reduction
    assert reduction.verified and "RuntimeError: no matching" in reduction.error and len(reduction.error) < 21_000


@pinned
def test_an_error_on_fake_tensors_is_reduced_to_its_operator(session, request_for):
    script = """
        layer = torch.nn.Linear(4, 4)
        def f(x, weights, correction):
            return torch.cov(layer(x).sin().T, correction=correction, fweights=weights).exp()
        torch.compile(f, dynamic=True)(torch.randn(3, 4), torch.tensor([1, 2, 3]), 1)
    """
    reduction = reduce.reduce(session, establish(session, request_for(script)).answer).answer.reduction
    assert reduction.verified and reduction.operators == 1 and "torch.cov(" in reduction.source


@pinned
@pytest.mark.parametrize(
    ("call", "spared"),
    [
        ("torch.compile(lambda x: torch.avg_pool1d(x, 3, 3, 0, True))(x).sin().sum().backward()", True),
        # Here the forward graph saves a wrong index, and only the gradient shows it.
        pytest.param("torch.compile(at_wrong_index)(x).backward()", False, marks=pytest.mark.long),
    ],
)
def test_the_forward_graph_is_left_uncompiled_only_if_the_failure_stays(session, request_for, call, spared):
    script = f"""
        from torch._inductor.lowering import lowerings
        lowerings[torch.ops.aten.argmax.default] = lowerings[torch.ops.aten.argmin.default]
        def at_wrong_index(x):
            picked = x.gather(2, x.argmax(2, True))
            return (picked - picked.detach()).sum()
        x = torch.randn(1, 1, 5, requires_grad=True)
        {call}
    """
    request = request_for(script)
    failure = session.oracle.ask(request.unlisted()).failure
    stand_in = Finding(replace(request, target=recording.of_text(request.target.text, False, False)), failure)
    assert failure.direction == "backward"
    cheapest = probing.cheapest_form(session, stand_in).request
    assert cheapest.probes == (EagerForward(),) * spared and not probing.in_full(cheapest, "now").probes


@pinned
@pytest.mark.long
def test_the_diagnoses_work_on_a_recording_and_start_the_program_no_more(session, request_for, tmp_path_factory):
    starts = tmp_path_factory.mktemp("apart") / "starts"
    session.oracle.culprits.record_in = str(starts.parent)
    script = f"""
        import torch.nn.functional as F
        from torch.utils.checkpoint import checkpoint
        print(file=open({str(starts)!r}, "a"), flush=True)
        def block(x):
            return F.avg_pool1d(F.dropout(x.sin(), 0.1), 3, 3, ceil_mode=True)
        step = torch.compile(lambda x: checkpoint(block, x, use_reentrant=False).cos())
        step(torch.randn(1, 1, 5, requires_grad=True)).sum().backward()
    """
    found = establish(session, request_for(script, in_place=True)).answer  # or the count would stay private
    reduced = reduce.reduce(session, found).answer
    assert reduced.reduction.verified and "AssertionError" in reduced.reduction.error
    assert "assert_close(compiled, float64" in reduced.reduction.source and reduced.reduction.lines <= 25
    assert "checkpoint" not in reduced.reduction.source
    ablation = stage.ablate(session, found).answer.ablation
    assert ablation.culprit == "the lowering of aten.avg_pool2d_backward.default"
    assert (ablation.direction, ablation.user_line) == ("backward", found.failure.user_line)
    assert starts.read_text() == "\n\n"
