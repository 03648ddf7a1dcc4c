"""The size search against fake failures, written as formulas."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compilecheck.search import sizes


def run(fails, low, high, own=None, width=2, unknown=lambda n: None, **options):
    def probe(values):
        return {n: unknown(n) or ("bug" if fails(n) else "pass") for n in values}

    return sizes.search(probe, low, high, own, width, **options)


def assert_consistent(result):
    for region in result.regions:
        for edge in region.edges:
            assert (result.seen[edge.passing], result.seen[edge.failing]) == ("pass", region.signature)
        for n, label in result.seen.items() if region.shape else ():
            assert label in sizes.UNKNOWN or region.shape.fails(n) == (label == region.signature)


@pytest.mark.parametrize("width", [1, 2, 16])
@pytest.mark.parametrize(
    ("rule", "low", "high", "own", "most"),
    [
        ("n >= 8193", 1, 65536, 8193, 32),
        ("n >= 8193", 1, 65536, None, 48),
        ("n <= 263", 1, 1024, 2, 60),
        ("65 <= n <= 127", 1, 400, 100, 80),
        ("65 <= n <= 127", 1, 65536, None, 90),
        ("n == 0", 0, 512, 0, 30),
        ("n == 1", 0, 512, None, 30),
        ("n % 3 != 0", 1, 128, 14, 50),
        ("n % 8 == 0", 1, 128, 32, 70),
        ("n % 4 == 2", 1, 128, None, 70),
        ("n >= 33 and n % 8 != 0", 1, 132, 66, 80),
    ],
)
def test_finds_the_rule(rule, low, high, own, most, width):
    result = run(lambda n: eval(rule, {"n": n}), low, high, own, width)
    assert [region.shape.text("n") for region in result.regions] == [rule]
    assert len(result.seen) <= most + 2 * width


@pytest.mark.parametrize(
    ("fails", "text"),
    [
        (lambda n: n & (n - 1) == 0, "n is a power of two"),
        (lambda n: n & (n - 1) != 0, "n is not a power of two"),
        (lambda n: True, "every n tried"),
    ],
)
def test_rules_in_words(fails, text):
    assert run(fails, 1, 128, 11).regions[0].shape.text("n") == text


@pytest.mark.parametrize(
    ("rule", "own"), [("n % 6 == 5", 11), ("n % 7 == 5", 124), ("n >= 10 and n % 5 == 0", 190), ("n % 5 == 1", 6)]
)
def test_a_sparse_rule_is_not_taken_for_one_size_or_for_a_multiple(rule, own):
    assert run(lambda n: eval(rule, {"n": n}), 1, 512, own).regions[0].shape.text("n") == rule


@pytest.mark.parametrize(
    ("rule", "own"),
    [
        ("n % 6 != 1", 2),
        ("n % 7 != 1", 14),
        ("0 < n % 4 <= 2", 2),
        ("n % 3 != 0 and n % 4 != 0", 2),
        ("n >= 281 and n % 32 == 0", 512),
    ],
)
def test_what_repeats_is_not_taken_for_an_edge_or_an_exception(rule, own):
    truth = [bool(eval(rule, {"n": n})) for n in range(513)]
    shape = run(truth.__getitem__, 1, 512, own).regions[0].shape
    assert shape is None or [shape.fails(n) for n in range(1, 513)] == truth[1:]


def test_a_first_guess_that_one_size_refutes_costs_no_whole_challenge():
    result = run(lambda n: n % 3 != 0, 1, 512, own=2)  # 1, 2 and 512 fail, as powers of two would
    assert result.regions[0].shape.text("n") == "n % 3 != 0" and len(result.seen) <= 15


def test_a_lone_exception_is_named():
    result = run(lambda n: n == 10 or (n > 32 and n % 8 != 0), 1, 132, own=10)
    assert result.regions[0].shape.text("n") == "n >= 33 and n % 8 != 0, and also 10"


def test_signatures_get_their_own_regions():
    result = sizes.search(
        lambda values: {n: "b" if n > 500 else "a" if n > 40 else "pass" for n in values}, 1, 1024, 50
    )
    assert {each.signature: each.shape.text("n") for each in result.regions} == {"a": "41 <= n <= 500", "b": "n >= 501"}


def test_steps_around_sizes_that_eager_rejects():
    result = run(lambda n: n > 200, 1, 1024, 256, unknown=lambda n: "invalid" if n % 8 else None)
    assert result.regions[0].edges == [sizes.Edge(200, 208)]


def test_hidden_edge_is_a_range():
    result = run(lambda n: n > 100, 1, 1024, 500, unknown=lambda n: "flaky" if 99 <= n <= 102 else None)
    assert result.regions[0].edges == [sizes.Edge(98, 103)]


def test_a_limit_of_the_compilers_reveals_a_narrow_window():
    def fails(n):
        return 2112 < n < 2200

    assert not run(fails, 1, 65536).regions
    assert run(fails, 1, 65536, limits=lambda size: [2112]).regions[0].shape.text("n") == "2113 <= n <= 2199"


def test_a_limit_of_the_compilers_saves_trials():
    plain, helped = (
        run(lambda n: n < 2113, 1, 65536, 2, limits=lambda size, known=known: known) for known in ([], [2113])
    )
    assert plain.regions[0].edges == helped.regions[0].edges and len(helped.seen) <= len(plain.seen) - 5


def test_no_failure_is_no_region():
    result = run(lambda n: False, 1, 65536)
    assert not result.regions and not result.exhausted


def test_budget_gives_the_best_range_and_no_rule():
    result = run(lambda n: n > 777, 1, 65536, most=7)
    (region,) = result.regions
    assert result.exhausted and len(result.seen) == 7 and region.shape is None
    assert region.edges[0].passing <= 777 < region.edges[0].failing


@given(st.integers(2, 65536), st.booleans(), st.sampled_from([1, 2, 8]), st.lists(st.integers(-5, 70000), max_size=3))
def test_any_threshold_is_exact(limit, upwards, width, false_leads):
    result = run(lambda n: (n >= limit) == upwards, 1, 65536, width=width, limits=lambda size: false_leads)
    expected = sizes.Edge(limit - 1, limit) if upwards else sizes.Edge(limit, limit - 1)
    assert result.regions[0].edges == [expected]
    assert len(result.seen) <= 40 + 6 * width + 3 * len(false_leads)


@given(st.integers(2, 4000), st.integers(0, 3000), st.data())
def test_any_window_around_the_targets_value_is_exact(first, length, data):
    own = data.draw(st.integers(first, first + length))
    result = run(lambda n: first <= n <= first + length, 1, 8192, own)
    assert {edge.failing for edge in result.regions[0].edges if edge.exact} == {first, first + length}
    assert len(result.seen) <= 90


@given(st.sampled_from([2, 3, 4, 5, 6, 7, 8, 16, 32]), st.booleans(), st.integers(1, 100))
def test_a_stated_mixture_is_true_everywhere(modulus, holds, start):
    def fails(n):
        return n >= start and (n % modulus == 0) == holds

    result = run(fails, 1, 512, own=next(n for n in range(200, 512) if fails(n)))
    shape = result.regions[0].shape
    assert shape and all(shape.fails(n) == fails(n) for n in range(1, 513))
    assert len(result.seen) <= 90


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.floats(0, 0.5), st.sampled_from([1, 2, 8]))
def test_nothing_reported_contradicts_a_trial(seed, unknown_share, width):
    chance = random.Random(seed)
    a, b, m = *sorted(chance.sample(range(600), 2)), chance.randint(2, 12)
    fails = chance.choice(
        [
            lambda n: n > a,
            lambda n: n < b,
            lambda n: a <= n <= b,
            lambda n: n == a % 2,
            lambda n: n % m == 0,
            lambda n: n > a and n % m != 0,
            lambda n: n & (n - 1) == 0,
            lambda n: not a <= n <= b,
            lambda n: random.Random(n + seed).random() < 0.5,
        ]
    )

    def unknown(n):
        dice = random.Random(f"{seed} {n}")
        return dice.choice(sorted(sizes.UNKNOWN)) if dice.random() < unknown_share else None

    result = run(fails, 0, 600, chance.randrange(600), width, unknown)
    assert_consistent(result)
    labels = set(result.seen.values())
    assert [region.signature for region in result.regions] == ["bug"] * ("bug" in labels)
    if {"bug", "pass"} <= labels:
        assert result.regions[0].edges or result.regions[0].shape
    assert len(result.seen) <= sizes.MOST_TRIALS
