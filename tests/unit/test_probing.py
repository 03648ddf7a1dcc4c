"""What a search makes of its trials, through the command line and with made-up workers."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from made_up import PASSES, crashes

from compilecheck.diagnose import versions
from compilecheck.protocol.events import LeftSimulation, Simulated, Tally
from compilecheck.protocol.outcomes import BadKernel, Finished
from compilecheck.report.model import Failure, Trial
from compilecheck.running.request import Verdict
from compilecheck.search.answers import Answer
from compilecheck.suite import changes
from compilecheck.suite.baseline import Baseline

BAD_KERNEL = BadKernel("read out of bounds", "a load", "triton_poi_0", "buf0", None, True, "forward")


@pytest.fixture
def bisect(cli, workers):
    def run(events_at, *options):
        Path("s.py").write_text("n = 20\n")
        workers(lambda job: events_at(int(re.search(r"\d+", job.program.source.text)[0])))
        return cli("bisect", "s.py", "--dim", "n=1:64", "--no-cause", "--jobs", "2", "--json", "r.json", *options)

    return run


def report():
    return json.loads(Path("r.json").read_text())


@pytest.mark.parametrize("repeats", [True, False])
def test_an_error_that_does_not_repeat_is_no_boundary(bisect, repeats):
    attempts = Counter()

    def events_at(n):
        attempts[n] += 1
        return crashes() if (n >= 20 if repeats else n == 20 and attempts[n] % 2) else PASSES

    printed = bisect(events_at)
    assert report()["searches"][0]["seen"]["20"] == (report()["failures"][0]["id"] if repeats else "flaky")
    assert [(each["passing"], each["failing"]) for each in report()["boundaries"]] == [(19, 20)] * repeats
    assert len(report()["rules"]) == repeats and ("found:" in printed.err) == repeats


def test_each_answer_is_shown_as_it_comes(bisect):
    printed = bisect(lambda n: crashes() if n >= 20 else PASSES)
    assert re.findall("found: (.*)", printed.err) == [
        "n=19 passes, n=20 fails (not yet confirmed)",
        "the rule is: n >= 20 (not yet confirmed)",
        "n=19 passes, n=20 fails (confirmed)",
    ]


def test_the_edge_is_shown_before_any_other_size_is_tried(bisect):
    assert "found: n=19 passes" in bisect(lambda n: crashes() if n >= 20 else PASSES, "--max-trials", "2").err
    assert not report()["boundaries"] and not report()["rules"]


def test_a_rule_says_where_another_failure_hides_its_own(bisect):
    printed = bisect(lambda n: crashes("TypeError: other") if n > 40 else crashes() if n >= 20 else PASSES)
    assert [(each["text"], each["untold"]) for each in report()["rules"]] == [("n >= 20", [[41, 64]])]
    assert "cannot tell at 41..64" in printed.text
    assert report()["ranges"][0]["reason"] == "the sizes tried between were failing in another way"


def test_the_simulators_budget_is_no_edge_of_a_wrong_value(bisect):
    def events_at(n):
        if n > 40:
            return [Simulated(), LeftSimulation("too much work"), Tally(calls=1, graphs=1, compile_only=1), Finished()]
        return [Simulated(), *([BAD_KERNEL] if n >= 20 else PASSES)]

    bisect(events_at, "--gpu-profile", "h100")
    assert [(each["text"], each["untold"]) for each in report()["rules"]] == [("n >= 20", [[41, 64]])]
    assert [each["passing"] for each in report()["boundaries"]] == [19]


def trial(**fields):
    return Trial(target="s.py", **fields)


@pytest.mark.parametrize(
    ("kind", "stage", "answer"),
    [("mismatch", "comparison", Answer.UNKNOWN), ("exception", "inductor_codegen", Answer.PASS)],
)
def test_a_build_that_was_only_compiled_fixes_only_a_compile_error(kind, stage, answer):
    failure = Failure(id="bug", kind=kind, stage=stage, exception="E", message="")
    before, after = trial(status="fail", signature="bug", kind=kind), trial(status="pass", compile_only=True)
    assert versions.labels({0: Verdict(None, before, failure), 1: Verdict(None, after)}) == {0: "bug", 1: answer}
    old, new = Baseline(), Baseline()
    old.add("s.py", before)
    new.add("s.py", after)
    said = [each.change for each in changes.changes(old, new)], changes.conclusion(old, new)
    assert said == ((["fixed"], "nothing") if answer is Answer.PASS else (["no longer run"], "unknown"))
