"""What counts as a difference between two torch builds."""

import random
import re
from dataclasses import replace

import pytest
from rich.console import Console

from compilecheck.diagnose import costlier
from compilecheck.protocol.turns import CallResults, Digest
from compilecheck.render import html, sections, terminal
from compilecheck.report.builds import BuildResult, CallCost, Interval
from compilecheck.report.model import Report, Trial
from compilecheck.report.performance import CacheMiss, GraphBreak, Recompile, SecondStart
from compilecheck.report.record import Line
from compilecheck.report.searches import Transition
from compilecheck.search.answers import Answer
from compilecheck.verdicts import between_builds


def rounds(seed, seconds, count=40):
    """On a machine that holds up every third round."""
    chance = random.Random(seed)
    return [seconds * chance.uniform(1, 1.04) * chance.choice([1, 1, chance.uniform(1, 9)]) for _ in range(count)]


def direction(*runs):
    return between_builds.of_time(between_builds.ratio_of(runs))


def test_noise_is_never_a_difference_and_a_slowdown_shows_through_it():
    assert {direction((rounds(n, 1), rounds(n + 1000, 1.05))) for n in range(1, 300)} == {"same", "cannot tell"}
    assert {direction((rounds(n, 1, 200), rounds(n + 1000, 1.3, 200))) for n in range(1, 30)} == {"more"}
    assert direction((rounds(1, 1.3, 200), rounds(2, 1, 200))) == "less"


def test_a_slowdown_that_new_processes_do_not_show_is_none():
    assert direction((rounds(1, 1), rounds(2, 2)), (rounds(3, 1), rounds(4, 1))) == "cannot tell"


def test_memory_differs_from_a_tenth_and_not_for_a_few_bytes():
    pairs = [(1 << 20, 1_100_000), (1 << 20, 2 << 20), (2 << 20, 1 << 20), (0, 512)]
    assert [between_builds.of_memory(*pair) for pair in pairs] == ["same", "more", "less", "same"]


def results(compiled, exact=1.0, given=1.0, form="float32[4]", is_random=False):
    def digest(value):
        return Digest(form, [value, -2 * value], 1e-5)

    float64 = {} if exact is None else {"output": digest(exact)}
    return CallResults({"args[0]": Digest("x", [given], 0)}, {"output": digest(compiled)}, float64, is_random)


@pytest.mark.parametrize(
    ("other", "both_pass", "agreement"),
    [
        (results(1), True, "same"),
        (results(1 + 1e-7), True, "rounding"),
        (results(1.01), True, "rounding"),  # of a sum that cancels, since float64 agrees
        (results(1.01), False, "differ"),
        (results(1.01, exact=1.01), True, "differ"),
        (results(1, form="float16[4]"), True, "differ"),
        (results(1.01, exact=None), True, "cannot tell"),
        (results(2, exact=None), True, "differ"),
        (results(2, exact=2, given=2), True, "cannot tell"),
        (results(2, exact=None, is_random=True), True, "cannot tell"),
    ],
)
def test_results(other, both_pass, agreement):
    assert between_builds.of_results(results(1), other, both_pass).agreement == agreement


def test_other_python_state_excuses_other_results():
    first, other = (replace(results(value, value), inputs={"scale": repr(value)}) for value in (1.0, 2.0))
    assert between_builds.of_results(first, other, True).agreement == "cannot tell"


def test_breaks_and_recompiles_are_matched_by_their_place():
    def trial(reason, lines, recompiles):
        places = [{"function": "f", "user_line": Line(file="/a/s.py", line=line)} for line in lines]
        breaks = [GraphBreak(reason=reason, **place) for place in places]
        return Trial(
            status="pass", graph_breaks=breaks, recompiles=[Recompile(function="g", count=recompiles, guard="n")]
        )

    came, went = between_builds.came_and_went(trial("old words", [3, 4], 1), trial("new words", [4, 5], 3))
    assert came == ["a graph break in f (s.py:5): new words", "2 recompiles of g: n"]
    assert went == ["a graph break in f (s.py:3): old words"]


def timed(median, low, high):
    ratio = Interval(median=median, low=low, high=high)
    return BuildResult(torch="", calls=[CallCost(function="f", ratio=ratio, time=between_builds.of_time(ratio))])


def test_a_search_takes_a_wide_interval_for_no_slower_only_if_it_rules_out_the_slowdown():
    builds = [BuildResult(torch=""), timed(1, 0.8, 1.3), timed(1, 0.5, 1.9), BuildResult(torch=""), timed(2, 1.8, 2.2)]
    expected = [Answer.PASS, Answer.UNKNOWN, Answer.UNKNOWN, Answer.SAME]
    assert list(costlier.labels(dict(enumerate(builds)), "time").values()) == expected
    assert costlier.labels(dict(enumerate(builds[:2])), "time") == {1: Answer.UNKNOWN}


@pytest.fixture
def three_builds():
    def build(torch, seconds, **more):
        interval = Interval(median=seconds, low=0.9 * seconds, high=1.1 * seconds)
        call = CallCost(function="Net", backward=True, seconds=interval, peak_bytes=1 << 20, **more)
        return BuildResult(torch=torch, verdict="pass", calls=[call], results="rounding" if more else None)

    slower = build("2.12.1", 0.2, ratio=Interval(median=2, low=1.8, high=2.2), time="more", memory="same")
    miss = CacheMiss(function="<b>", graph="0/0", cache="Inductor", reason="its key differs")
    slower.second_start = SecondStart(compile_seconds=9, misses=[miss])
    unsure = build("2.13.0", 0.1, ratio=Interval(median=1, low=0.8, high=1.3), time="cannot tell", memory="same")
    report = Report(action="check", exit_code=0, complete=True, builds=[build("2.11.0", 0.1), slower, unsure])
    return Report.model_validate_json(report.as_json())


def in_a_terminal(report):
    console = Console(width=80)
    with console.capture() as shown:
        terminal.show(sections.sections(report, brief=True), console)
    return re.sub(" +", " ", shown.get())


@pytest.mark.parametrize("change", ["got slower", "needs more memory", "recovered"])
def test_a_bisection_names_the_build_that_changed_a_cost(three_builds, change):
    found = [Transition(before="2.11.0", after="2.12.1", change=change)]
    report = three_builds.model_copy(update={"action": "bisect", "transitions": found})
    assert f"{change} in 2.12.1" in in_a_terminal(report) and f"{change} in 2.12.1" in html.write(report)


def test_three_builds_fit_a_terminal(three_builds):
    text = in_a_terminal(three_builds)
    assert "2.12.1 against 2.11.0: Net takes 2.00 times as long" in text
    assert "its time ratio 2.00, slower 1.00, cannot tell" in text
    assert "<b> (graph 0/0, Inductor): its key differs" in text


def test_the_page_draws_each_builds_time_to_scale(three_builds):
    page = html.write(three_builds)
    first, slower, unsure = map(float, re.findall(r'<rect width="([\d.]+)"', page)[:3])
    assert first == unsure == pytest.approx(slower / 2, rel=0.01)
    assert page.count('class="interval"') == 3 and "<b>" not in page


def test_a_table_without_times_has_no_blank_row(three_builds):
    for build in three_builds.builds:
        build.calls[0].seconds = None
    assert "time ratio of Net with backward 2.00, slower" in in_a_terminal(three_builds)
