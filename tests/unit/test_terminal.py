"""The terminal gives the verdict first, in a few lines, and suggests only what helps. The workers are made up."""

import itertools
import re
from pathlib import Path

import pytest
from made_up import PASSES, crashes
from support import FORMAT_1

from compilecheck import Report
from compilecheck.protocol.outcomes import Finished
from compilecheck.render import markdown, performance, verdict
from compilecheck.render.document import Code, Table, Text
from compilecheck.render.sections import sections
from compilecheck.report.model import Environment, Failure, Trial
from compilecheck.report.performance import Recompile
from compilecheck.report.searches import Boundary, Rule, Scope, Search, Workaround


@pytest.fixture(autouse=True)
def script():
    Path("s.py").write_text("import torch\nn = 20\ntorch.compile(torch.sin)(torch.ones(n))\n")


def test_an_error_takes_four_lines(cli, workers):
    workers(lambda job: crashes())
    assert cli("check", "s.py").out.splitlines() == [
        "FAIL  KeyError in Inductor lowering (torch 2.12.1, CPU)",
        "      'lowering'",
        "",
        "Next  compilecheck bisect s.py --workarounds",
    ]


@pytest.mark.parametrize(
    ("events", "start"), [(PASSES, "pass  compiled agrees with eager"), ([Finished()], "inconclusive  nothing was")]
)
def test_any_verdict_comes_first_and_once(cli, workers, events, start):
    workers(lambda job: events)
    run = cli("check", "s.py")
    assert run.out.startswith(start) and run.out.count(start.split("  ")[1]) == 1 and "s.py" not in run.out


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (
            "x: 8 of 56 elements differ; worst at [0, 2]: compiled 0.333333343, eager 0.5, float64 0.5 (off by 0.167)",
            "x: compiled 0.333, eager 0.5 (8 of 56 elements)",
        ),
        (
            "at least 2 of 99999 elements differ; worst at [3]: compiled 1.5, eager 2.5",
            "compiled 1.5, eager 2.5 (at least 2 of 99999 elements)",
        ),
        ("compiled 1.00012, eager 1.00034", "compiled 1.00012, eager 1.00034"),
        ("compiled 100005, eager -inf", "compiled 100005, eager -inf"),
        ("torch.int64, but torch.int8 in eager", "torch.int64, but torch.int8 in eager"),
    ],
)
def test_wrong_values_are_rounded_only_while_they_still_differ(message, shown):
    (block,) = verdict.of_failures(Report(), [Failure(id="a", kind="mismatch", message=message)], False)
    assert block.lines[-1] == shown


@pytest.mark.parametrize(("sizes", "suggested"), [("2,20", "--dim"), ("20,30", "--workarounds")])
def test_a_search_over_sizes_is_suggested_only_if_a_size_was_seen_to_matter(cli, workers, sizes, suggested):
    workers(lambda job: PASSES if "n = 2\n" in job.program.source.text else crashes())
    assert suggested in cli("sweep", "s.py", "-p", f"n={sizes}", "--json", "-").report["next_command"]


def test_nothing_is_suggested_for_a_flaky_failure(cli, workers):
    attempts = itertools.cycle([crashes(), PASSES])
    workers(lambda job: next(attempts))
    run = cli("check", "s.py")
    assert run.out.startswith("flaky  KeyError") and "in 3 of 5 runs" in run.out and "Next" not in run.out


@pytest.mark.parametrize(("count", "endless"), [(1, False), (5, True)])
def test_only_many_recompiles_will_not_stop(count, endless):
    recompile = Recompile(function="f", count=count, guard="tag == 1", outlook="each value")
    assert ("will not stop" in performance.as_plain_text(Trial(status="pass", recompiles=[recompile]))) == endless


@pytest.mark.parametrize("versions", [["2.12.1"], ["2.12.1", "2.13.0"]])
def test_a_simulated_pass_says_so_once_on_any_number_of_builds(versions):
    places = [Environment(id=each, torch=each, python="3.11", device="profile", gpu="h100") for each in versions]
    trials = [Trial(status="pass", simulated=True, environment=each) for each in versions]
    report = Report(action="sweep", exit_code=0, environments=places, trials=trials)
    assert markdown.write(sections(report, brief=True)).lower().count("simulated") == 1


@pytest.mark.parametrize("name", ["sweep", "triage"])
def test_no_hash_is_shown(name):
    report = Report.load(FORMAT_1 / f"{name}.json")
    text = markdown.write(sections(report, brief=True))
    assert re.match(r"\*\*FAIL", text) and report.failures[0].id not in text


@pytest.mark.parametrize(("action", "shown"), [("bisect", ["first()", "second()"]), ("triage", ["first()"])])
def test_only_a_triage_leaves_the_lines_of_later_workarounds_to_the_report(action, shown):
    found = [Workaround(title=name, code=f"{name}()", values_compared=True) for name in ("first", "second")]
    blocks = sections(Report(action=action, workarounds=found), brief=True)
    assert [each.text for each in blocks if isinstance(each, Code)] == shown


@pytest.mark.parametrize("matters", [True, False, None])
def test_a_triage_states_its_rule_once_whatever_else_matters(matters):
    report = Report(
        action="triage",
        failures=[Failure(id="a", kind="mismatch")],
        searches=[Search(param="n", low=1, high=9, stopped="answered", seen={3: "pass", 4: "a"})],
        boundaries=[Boundary(param="n", passing=3, failing=4, signature="a")],
        rules=[Rule(param="n", text="n >= 4", signature="a", support=9)],
        scope=[Scope(param="m", matters=matters, text="", failing=[1])],
    )
    assert sum("n >= 4" in each.text for each in sections(report, brief=True) if isinstance(each, Text)) == 1


def test_a_parameter_that_never_mended_the_failure_is_only_said_to_still_fail():
    """It was varied from the failing side alone, so it may well break a point that passes."""
    report = Report(action="bisect", scope=[Scope(param="m", matters=False, text="", failing=[2, 3])])
    rows = [row for each in sections(report) if isinstance(each, Table) for row in each.rows]
    assert ["still fails", "m (2, 3)"] in [[cell.text for cell in row] for row in rows]
