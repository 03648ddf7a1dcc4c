"""The size search against fake failures, written as formulas."""

import random

import pytest
from conditions import FOREIGN, KNOWN, NO_VERDICT, Formula, as_function, score
from hypothesis import given, settings
from hypothesis import strategies as st

from compilecheck.search import sizes
from compilecheck.search.answers import Answer


def run(fails, low, high, own=None, width=2, unknown=lambda n: None, limits=lambda size: [], **options):
    problem = Formula(lambda n: unknown(n) or ("bug" if fails(n) else "pass"), width, limits)
    return sizes.search(problem, low, high, own, **options)


def assert_consistent(result):
    for region in result.regions:
        for edge in region.edges:
            assert (region.answers[edge.passing], region.answers[edge.failing]) == (Answer.PASS, Answer.SAME)
        for n, answer in region.answers.items() if region.shape else ():
            assert answer is Answer.UNKNOWN or region.shape.fails(n) == (answer is Answer.SAME)


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_condition_that_the_search_has_no_words_for_gets_no_false_rule(kind):
    assert score(FOREIGN[kind], 1, kind).false == []


@pytest.mark.long
def test_a_stated_rule_holds_at_every_size():
    count = 12
    scores = {kind: score(make, count, kind) for kind, make in (KNOWN | FOREIGN).items()}
    false = [each for own in scores.values() for each in own.false]
    assert len(false) < 0.01 * count * len(scores), false
    assert [kind for kind in KNOWN if scores[kind].outcomes["right"] < int(0.8 * count)] == []


@pytest.mark.parametrize(
    ("condition", "own", "rule"),
    [
        ("n > 64 and 0 < n % 64 < 4", 834, "n >= 65 and 1 <= n % 64 <= 3"),
        ("n % 8 != 0 and n % 5 != 0", 11, "n % 8 != 0 and n % 5 != 0"),
        ("n <= 100 or n > 256", 700, "n <= 100 or n >= 257"),
        ("n % 16 in (3, 4, 11)", 35, "n % 16 in (3, 4, 11)"),
        ("ceil(n / 64) % 2", 300, "ceil(n / 64) % 2 != 0"),
        ("32 < n <= 64 or 400 <= n < 450", 40, "33 <= n <= 64 or 400 <= n <= 449"),
        ("n * 1000 % 65536 >= 32768", 40, "(n * 1000) % 65536 >= 32768"),
        ("n < 50 or n % 8", 9, "n <= 55 or n % 8 != 0"),
    ],
)
def test_what_compilers_do_has_its_words(condition, own, rule):
    assert run(as_function(condition), 1, 1024, own).regions[0].shape.text("n") == rule


def test_a_lone_size_far_out_has_edges_but_is_no_rule():
    (region,) = run(lambda n: n in (289, 713), 1, 1024, 289).regions
    assert region.shape is None and region.edges[:2] == [sizes.Edge(288, 289), sizes.Edge(290, 289)]


@pytest.mark.parametrize("width", [1, 16])
@pytest.mark.parametrize(
    ("rule", "low", "high", "own", "most"),
    [
        ("n >= 8193", 1, 65536, 8193, 24),
        ("n >= 8193", 1, 65536, None, 48),
        ("n <= 263", 1, 1024, 2, 75),
        ("65 <= n <= 127", 1, 400, 100, 90),
        ("65 <= n <= 127", 1, 65536, None, 110),
        ("n == 0", 0, 512, 0, 50),
        ("n == 1", 0, 512, None, 80),
        ("n % 3 != 0", 1, 128, 14, 50),
        ("n % 8 == 0", 1, 128, 32, 70),
        ("n % 4 == 2", 1, 128, None, 70),
        ("n >= 33 and n % 8 != 0", 1, 132, 66, 80),
    ],
)
def test_finds_the_rule(rule, low, high, own, most, width):
    result = run(lambda n: eval(rule, {"n": n}), low, high, own, width)
    assert [region.shape.text("n") for region in result.regions] == [rule]
    assert len(result.tried) <= most + 2 * width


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


def test_a_lone_exception_is_named():
    result = run(lambda n: n == 10 or (n > 32 and n % 8 != 0), 1, 132, own=10)
    assert result.regions[0].shape.text("n") == "n >= 33 and n % 8 != 0, and also 10"


def test_a_failure_that_hides_another_does_not_end_its_rule():
    first, second = sizes.search(Formula(lambda n: "b" if n > 500 else "a" if n > 40 else "pass"), 1, 1024, 50).regions
    assert first.shape.text("n") == "n >= 41" and first.sizes(Answer.UNKNOWN)[0] == 501
    assert second.shape is None and second.edges == [sizes.Edge(40, 501)]


def test_failures_that_lie_apart_get_their_own_rules():
    result = sizes.search(Formula(lambda n: "b" if n > 500 else "a" if n < 40 else "pass"), 1, 1024, 5)
    assert {each.signature: each.shape.text("n") for each in result.regions} == {"a": "n <= 39", "b": "n >= 501"}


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
    (region,) = run(fails, 1, 65536, limits=lambda size: [2112]).regions
    assert region.edges == [sizes.Edge(2112, 2113), sizes.Edge(2200, 2199)]


def test_a_limit_of_the_compilers_finds_the_edge_sooner():
    rounds = []
    for known in ([], [2113]):
        problem = Formula(lambda n: "bug" if n < 2113 else "pass", 1, lambda size, known=known: known)
        assert sizes.search(problem, 1, 65536, 2).regions[0].edges == [sizes.Edge(2113, 2112)]
        rounds.append(max(map(list(problem.seen).index, (2112, 2113))))
    assert rounds[1] <= rounds[0] - 5


def test_no_failure_is_no_region():
    result = run(lambda n: False, 1, 65536)
    assert not result.regions and not result.exhausted


def test_budget_gives_the_best_range_and_no_rule():
    result = run(lambda n: n > 777, 1, 65536, most=7)
    (region,) = result.regions
    assert result.exhausted and len(result.tried) == 7 and region.shape is None
    assert region.edges[0].passing <= 777 < region.edges[0].failing


@settings(max_examples=15)
@given(st.integers(2, 65536), st.booleans(), st.sampled_from([1, 2, 8]), st.lists(st.integers(-5, 70000), max_size=3))
def test_any_threshold_is_exact(limit, upwards, width, false_leads):
    result = run(lambda n: (n >= limit) == upwards, 1, 65536, width=width, limits=lambda size: false_leads)
    expected = sizes.Edge(limit - 1, limit) if upwards else sizes.Edge(limit, limit - 1)
    assert result.regions[0].edges == [expected]
    assert len(result.tried) <= 90 + 6 * width + 3 * len(false_leads)


@settings(max_examples=6)
@given(st.integers(2, 4000), st.integers(0, 3000), st.data())
def test_any_window_around_the_targets_value_is_exact(first, length, data):
    own = data.draw(st.integers(first, first + length))
    result = run(lambda n: first <= n <= first + length, 1, 8192, own)
    assert {edge.failing for edge in result.regions[0].edges if edge.exact} == {first, first + length}


@settings(max_examples=6)
@given(st.sampled_from([2, 3, 4, 5, 6, 7, 8, 16, 32]), st.booleans(), st.integers(1, 100))
def test_a_stated_mixture_is_true_everywhere(modulus, holds, start):
    def fails(n):
        return n >= start and (n % modulus == 0) == holds

    result = run(fails, 1, 512, own=next(n for n in range(200, 512) if fails(n)))
    shape = result.regions[0].shape
    assert shape and all(shape.fails(n) == fails(n) for n in range(1, 513))


@settings(max_examples=12)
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
        return dice.choice(NO_VERDICT) if dice.random() < unknown_share else None

    result = run(fails, 0, 600, chance.randrange(600), width, unknown)
    assert_consistent(result)
    labels = {unknown(n) or ("bug" if fails(n) else "pass") for n in result.tried}
    assert [region.signature for region in result.regions] == ["bug"] * ("bug" in labels)
    if {"bug", "pass"} <= labels:
        assert result.regions[0].edges or result.regions[0].shape
    assert len(result.tried) <= sizes.MOST_TRIALS
