"""Which variations a sweep draws, and how a nightly baseline keeps a slice of them."""

import itertools

from compilecheck.report.model import Trial
from compilecheck.search.spread import DTYPES, VARIATIONS, Subject, spread
from compilecheck.suite import changes, slices
from compilecheck.suite.baseline import Baseline


def points(names="abc", given=None, seed=0, most_each=60, ranks=(3, 0, 1, 2), **more):
    subjects = [lambda name=name: Subject({"op": name}, ranks, True, DTYPES, **more) for name in names]
    return list(spread(subjects, given or {}, seed, most_each))


def test_operators_take_turns_and_no_point_comes_twice():
    found = points()
    assert len({str(each) for each in found}) == len(found) == 180
    assert all({each["op"] for each in found[start : start + 3]} == set("abc") for start in range(0, 180, 3))
    assert {each["variation"] for each in found} == set(VARIATIONS)


def test_the_seed_decides_and_a_longer_list_starts_with_the_shorter():
    assert points() == points(most_each=500)[:180] != points(seed=1)
    assert points("b") == [each for each in points() if each["op"] == "b"]


def test_every_sample_is_tried_as_it_is_and_every_axis_at_the_longest():
    for seed in range(20):
        plain = [each for each in points("a", seed=seed) if each["variation"] == "plain" and each["backward"]]
        assert {each["sample"] for each in plain if not each["stretch"]} == {0, 1, 2, 3}
        assert {each["axis"] for each in plain if (each["sample"], each["stretch"]) == (0, 8193)} == {0, 1, 2}


def test_given_values_are_kept_and_a_small_space_ends():
    given = {"dtype": ["int64", "bool"], "variation": ["plain"], "stretch": [0]}
    found = points("a", given, most_each=1000)
    assert sorted((each["dtype"], each["sample"]) for each in found) == [
        *itertools.product(["bool", "int64"], range(4))
    ]
    assert not points("a", {"dtype": ["int64"], "variation": ["special"]})


def test_what_has_no_dimension_or_checks_no_argument_is_not_resized():
    for found in (points(ranks=(0, None)), points(resizable=False)):
        assert found and not any(each["stretch"] or each["variation"] in ("empty", "single") for each in found)


def test_what_needs_its_own_values_gets_no_odd_ones():
    assert {each["variation"] for each in points(takes_odd_values=False)} == {*VARIATIONS} - {"special", "extreme"}


def night(old, **results):
    trials = [
        Trial(params={"op": op, "variation": "plain"}, status="fail", signature=result)
        if result.isdigit()
        else Trial(params={"op": op, "variation": "plain"}, status=result)
        for op, result in results.items()
    ]
    new = Baseline()
    carried = slices.record("ops", "CPU", trials, old, new)
    found = [
        (each.subject.split()[1], each.change) for each in changes.changes(old, new) if each.subject not in carried
    ]
    return new, found, changes.conclusion(old, new)


def test_a_slice_is_judged_by_its_failures_and_says_nothing_of_other_slices():
    first, found, conclusion = night(Baseline(), a="1", b="pass", c="invalid", d="inconclusive")
    assert (found, conclusion) == ([("op=a", "new")], "found")
    second, found, conclusion = night(first, e="pass", f="1")
    assert (second, found, conclusion) == (first, [], "nothing")
    assert night(second, g="2")[1:] == ([("op=g", "new")], "found")
    assert night(second, a="pass")[1:] == ([("op=a", "fixed")], "nothing")
    assert night(second, a="inconclusive")[2] == "unknown"


def test_a_slice_that_only_compiled_does_not_fix_a_wrong_value_of_an_earlier_night():
    def after(old, op, **fields):
        new = Baseline()
        slices.record("ops", "CPU", [Trial(params={"op": op, "variation": "plain"}, **fields)], old, new)
        return new

    accepted = after(after(Baseline(), "a", status="fail", signature="1", kind="mismatch"), "b", status="pass")
    assert changes.conclusion(accepted, after(accepted, "a", status="pass", compile_only=True)) == "unknown"
    assert [each.change for each in changes.changes(accepted, after(accepted, "a", status="pass"))] == ["fixed"]
