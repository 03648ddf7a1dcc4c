from hypothesis import given
from hypothesis import strategies as st

from compilecheck.search import ordered
from compilecheck.search.answers import Answer
from compilecheck.search.shrink import shrink


def explore(labels, **options):
    seen = {}
    ordered.explore(lambda positions: [labels[n] or Answer.UNKNOWN for n in positions], len(labels), seen, **options)
    return seen, [(change.before, change.after) for change in ordered.changes(seen)]


def test_reports_every_transition():
    assert explore(["slow", "slow", "crash", "crash", "pass", "pass", "pass"])[1] == [(1, 2), (3, 4)]


def test_looks_between_ends_that_agree():
    assert explore(["pass"] * 3 + ["crash"] * 2 + ["pass"] * 6, looks=4)[1] == [(2, 3), (4, 5)]


def test_steps_over_missing_builds():
    assert explore([None, "pass", None, None, "crash", None])[1] == [(1, 4)]


@given(st.lists(st.sampled_from(["a", "b", None]), min_size=1, max_size=60), st.integers(1, 4))
def test_a_change_is_as_narrow_as_verdicts_allow(labels, width):
    found = explore(labels, width=width)[1]
    judged = [label for label in labels if label]
    # Each change swaps the label, so their number is odd exactly when the two ends differ.
    assert len(found) % 2 == (judged[:1] != judged[-1:])
    for before, after in found:
        assert None not in (labels[before], labels[after]) and labels[before] != labels[after]
        assert set(labels[before + 1 : after]) <= {None}


@given(st.integers(2, 1000), st.data())
def test_one_change_takes_logarithmically_many_probes(count, data):
    first = data.draw(st.integers(1, count - 1))
    seen, changes = explore(["pass"] * first + ["bad"] * (count - first))
    assert changes == [(first - 1, first)] and len(seen) <= 2 + count.bit_length()


@given(st.sets(st.integers(0, 99), min_size=1, max_size=5))
def test_shrinking_keeps_exactly_what_is_needed(needed):
    def first(parts):
        return next((n for n, part in enumerate(parts) if needed <= set(part)), None)

    assert shrink(list(range(100)), first) == sorted(needed)
