"""The line in torch at which two sizes part ways: on made-up traces, and on real compiles."""

import pytest
from support import CASES, pinned

from compilecheck.diagnose import cause
from compilecheck.report.searches import Boundary
from compilecheck.search import traces
from compilecheck.search.answers import Answer
from compilecheck.search.sizes import Region
from compilecheck.search.traces import Evaluation


def trace(n):
    tests = ["n % 16 == 0", "n * 4 < limit", "int(n) <= 2 * sms", "wide"]
    values = {"n": n, "limit": 100, "sms": 32, "wide": n > 64}
    return [
        Evaluation("choices.py", line, test, eval(test, {}, values), {k: v for k, v in values.items() if k in test})
        for line, test in enumerate(tests)
    ]


def test_a_limit_at_the_boundary_is_told_from_other_partings():
    found = traces.partings(trace(64), trace(65))
    assert [(each.failing.line, each.on_numbers, each.is_limit_between(64, 65)) for each in found] == [
        (0, True, False),
        (2, True, True),
        (3, False, False),
    ]
    assert traces.limits(trace(500), 500) == [64]


@pytest.mark.parametrize("controls", [([trace(63)], []), ([], [trace(80)])])
def test_another_size_shows_a_parting_to_be_harmless(controls):
    assert [each.failing.line for each in traces.partings(trace(64), trace(65), *controls)] == [2, 3]


def explain(session, request, name, passing, failing):
    def at(value):
        return request.at(**{name: value})

    failure = session.oracle.ask(at(failing).varied("once")).failure
    boundary = Boundary(param=name, passing=passing, failing=failing, signature=failure.id)
    answers = {2 * passing - failing: Answer.PASS, passing: Answer.PASS, failing: Answer.SAME}
    cause.Inquiry(session, at, boundary, failure).finish(Region(failure.id, answers, None, []))
    return failure, boundary


def test_no_line_is_blamed_for_a_failure_in_triton_that_it_does_not_mend(session, request_for, monkeypatch):
    monkeypatch.setattr(cause, "_MOST_CANDIDATES", 3)  # each costs a compile
    script = """
        import triton.compiler.compiler
        n = 8  # where Inductor stops unrolling, which has nothing to do with it
        if n >= 8:
            triton.compiler.compiler.make_backend = lambda target: 1 / 0
        torch.compile(lambda x: x.sum(1))(torch.ones(2, n, device="cuda"))
    """
    failure, boundary = explain(session, request_for(script), "n", 7, 8)
    assert failure.stage == "triton_compile" and boundary.failing_kernels and boundary.cause is None


@pinned
@pytest.mark.parametrize(("overflows_to", "named"), [pytest.param(9, True, marks=pytest.mark.long), (8, False)])
def test_no_line_is_blamed_where_the_passing_size_only_has_luckier_values(session, request_for, overflows_to, named):
    script = f"""
        n = 8
        # The unrolled sum, of up to 7 columns, forgets that abs(-128) wraps around in int8.
        codes = torch.full((6, n - 1), 8 if n <= {overflows_to} else 1)
        torch.compile(lambda x: ((x.to(torch.int8) << 4).abs() // 3).roll(2, 1).sum(1))(codes)
    """
    _, boundary = explain(session, request_for(script), "n", 9, 8)
    assert boundary.failing_kernels
    assert ("unroll_reductions_threshold" in boundary.cause.source) if named else boundary.cause is None


@pinned
@pytest.mark.parametrize(
    ("case", "name", "passing", "failing", "test"),
    [
        ("cuda/cumsum_broadcast_bias_split_scan", "steps", 128, 129, "num_splits > 1"),
        *(
            pytest.param(*row, marks=pytest.mark.long)
            for row in [
                ("cuda/flex_decode_gqa_query_window", "q_len", 64, 65, "% kernel_options['BLOCK_M'] != 0"),
                ("cuda/flex_decode_gqa_query_window", "q_len", 128, 127, "use_decode"),
                ("cpu/int8_bmm_becomes_int64", "rows", 2, 1, "mat1.get_size()[1] == 1"),
                ("cpu/softmax_indexed_mask_keyerror", "tokens", 7, 8, "unroll_reductions_threshold"),
            ]
        ),
    ],
)
def test_a_real_cause(session, request_for, case, name, passing, failing, test):
    _, boundary = explain(session, request_for(CASES / f"{case}.py"), name, passing, failing)
    assert test in boundary.cause.source
