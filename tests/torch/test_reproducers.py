"""The reproducer of each real bug is a short and valid program. `make reproducers` runs them all."""

import pytest
from plain import run_plain
from support import CASES, TORCH, pinned, planted
from test_corpus import AVX2_ONLY, BUGS, RELEASES

from compilecheck.diagnose import reduce
from compilecheck.diagnose.finding import establish
from compilecheck.diagnose.recorded import Candidates

SHOWN = [name for name, (shows, *_) in BUGS.items() if TORCH in RELEASES and shows[RELEASES.index(TORCH)] == "F"]


@pytest.mark.long
@pytest.mark.parametrize("name", SHOWN)
def test_a_reproducer_is_short_and_fails_only_when_compiled(session, request_for, tmp_path_factory, name):
    session.oracle.culprits.record_in = str(tmp_path_factory.mktemp("recordings"))
    request = request_for(CASES / "cpu" / f"{name}.py")
    found = establish(session, request).answer
    if name in AVX2_ONLY and request.place.environment.vector_isa != "AVX2":
        pytest.skip("the bug needs AVX2")
    reduction = reduce.reduce(session, found).answer.reduction
    print(reduction.source)
    assert reduction.verified == "with plain python in a fresh process"
    assert reduction.lines <= 25 and "torch._inductor.config" not in reduction.source
    uncompiled = run_plain(reduction.source, compiler=False)
    assert uncompiled.returncode == 0, uncompiled.stderr


def test_a_candidate_that_also_fails_in_eager_mode_is_passed_over(session, request_for):
    request = request_for(planted("True"))
    valid = request.target.text
    candidates = Candidates(session, establish(session, request).answer)
    assert candidates.first_that_fails([valid + "len(None)\n", valid]) == 1


@pinned
@pytest.mark.long
def test_a_wrong_write_to_an_input_has_a_reproducer_of_its_operators(session, request_for, tmp_path_factory):
    session.oracle.culprits.record_in = str(tmp_path_factory.mktemp("recordings"))
    script = """
        def update(weights, previous, gradient):
            previous[0:, :] = weights[0:, :]
            weights.add_(gradient, alpha=-0.05)
            return gradient.norm()
        torch.compile(update)(*(torch.randn(8, 4) for _ in range(3)))
    """
    reduction = reduce.reduce(session, establish(session, request_for(script)).answer).answer.reduction
    assert reduction.verified and reduction.operators == 3 and reduction.lines <= 25


def test_a_graphs_script_whose_out_argument_does_not_fit_is_invalid(session, request_for):
    candidates = Candidates(session, establish(session, request_for(planted("True"))).answer)
    scripts = [f"import torch\ntorch.compile(torch.sin)(torch.ones(2), out=torch.ones({n}))\n" for n in (3, 2)]
    assert candidates.first_that_runs(scripts) == 1
