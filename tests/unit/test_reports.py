"""Saved runs: every format, hostile text, shards, and the files of each released format."""

import csv
import io
import json
from pathlib import Path

import pytest
from junitparser import JUnitXml
from markdown_it import MarkdownIt
from support import FORMAT_1, HOSTILE, ROOT

from compilecheck import Report, UsageError
from compilecheck.render import issue, markdown, tables
from compilecheck.render.findings import findings
from compilecheck.render.sections import limits, sections
from compilecheck.report.model import Change, Trial
from compilecheck.running import trial_log
from compilecheck.suite import baseline


def holds_all_of(new, old):
    if isinstance(old, dict):
        return all(key in new and holds_all_of(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds_all_of, new, old))
    return new == old


@pytest.fixture(params=[FORMAT_1, FORMAT_1 / "release-0.1.0"], ids=["earliest", "0.1.0"])
def released(request):
    """A folder of files that an earlier compilecheck wrote."""
    return request.param


@pytest.mark.parametrize("name", ["sweep.json", "triage.json", "nightly.json"])
def test_a_released_report_opens_whole_in_every_format(cli, released, name):
    saved = released / name
    assert holds_all_of(json.loads(Report.load(saved).model_dump_json()), json.loads(saved.read_text()))
    for form in ("table", "md", "html", "junit", "csv"):
        run = cli("report", saved, "--format", form)
        assert run.code == 0 and Report.load(saved).trials[-1].target in run.out


def test_a_released_log_and_baseline_open_whole(released):
    from_log, saved = trial_log.as_report(released / "sweep.trials.jsonl"), Report.load(released / "sweep.json")
    assert from_log.complete
    assert sorted(each.model_dump_json() for each in from_log.trials) == sorted(
        each.model_dump_json() for each in saved.trials
    )
    assert baseline.load(released / "baseline.json").text() == (released / "baseline.json").read_text()


@pytest.mark.parametrize("width", [30, 40, 60])
def test_a_narrow_terminal_breaks_no_value(cli, width):
    out = cli("report", FORMAT_1 / "sweep.json", COLUMNS=str(width)).out
    grid = out.partition("10 pass, 2 fail")[0]
    assert {"dim=1024", "float64", "backward"} <= set(grid.split()) and max(map(len, grid.splitlines())) <= width


@pytest.mark.parametrize(("failing", "compared"), [(["shared", "split"], True), ([], False)])
def test_kernels_are_compared_only_if_the_failing_size_generated_some(failing, compared):
    report = Report.load(FORMAT_1 / "triage.json")
    for boundary in report.boundaries:
        boundary.passing_kernels, boundary.failing_kernels = ["shared", "whole"], failing
    shown = str(list(findings(report)))
    assert ("passing only" in shown, "failing only: split" in shown) == (compared, compared)


def test_a_warning_about_some_trials_says_which():
    report = Report.load(FORMAT_1 / "sweep.json")
    for number, trial in enumerate(report.trials):
        trial.params, trial.warnings = {"n": number}, ["everywhere", *["all zero"] * (number in (3, 5))]
    assert [each.text for each in limits(report)][1:3] == ["everywhere", "at n=3 and 1 more: all zero"]


@pytest.mark.parametrize(("simulated", "start"), [(0, "Compile-only: "), (1, "Compile-only in some trials: ")])
def test_compile_only_is_not_said_of_all_trials_when_some_were_simulated(simulated, start):
    report = Report.load(FORMAT_1 / "sweep.json")
    for number, trial in enumerate(report.trials):
        trial.simulated, trial.compile_only = number < simulated, number >= simulated
    assert sum(each.text.startswith(start) for each in limits(report)) == 1


def test_a_failed_compile_is_not_said_to_have_compiled():
    report = Report.load(FORMAT_1 / "sweep.json")
    report.trials = [trial.model_copy(update={"compile_only": True}) for trial in report.trials if trial.failed]
    assert report.trials and not any("Compile-only" in each.text for each in limits(report))


@pytest.mark.parametrize(
    ("status", "said"), [("fail", "fails too"), ("pass", "does not show it"), ("inconclusive", "gave no verdict")]
)
def test_a_draft_says_what_the_newest_nightly_showed(status, said):
    report = Report.load(FORMAT_1 / "triage.json")
    report.command += " --versions 2026-05-01:nightly"
    report.environments.append(report.environments[0].model_copy(update={"id": "new", "torch": "2.17.0.dev20261201"}))
    report.trials.append(Trial(environment="new", status=status))
    assert f"2.17.0.dev20261201, {said}." in issue.draft(report, None)


def test_the_published_schema_is_current():
    assert json.loads((ROOT / "docs" / "report.schema.json").read_text()) == Report.model_json_schema(), (
        "run: make schema"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"schema_version": 99}', "Upgrade compilecheck"),
        ('{"schema_version": 1, "trials": [{"status": "great"}]}', "damaged at trials.0.status"),
        ('{"schema_version": 1, "tri', "not valid JSON"),
        ("[]", "no schema_version"),
    ],
)
def test_a_damaged_or_newer_report(text, message):
    Path("r.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        Report.load("r.json")


def test_text_stays_text(cli, hostile):
    rendered = MarkdownIt("commonmark").enable("table").render(markdown.write(sections(hostile)))
    assert not any(tag in rendered for tag in ("<script", "<img", "<h1"))
    assert not any(cell.startswith("=") for row in csv.reader(io.StringIO(tables.csv(hostile))) for cell in row)
    suite = next(iter(JUnitXml.fromstring(tables.junit(hostile).encode())))
    assert (suite.tests, suite.failures) == (len(hostile.trials), 2)
    hostile.changes = [Change(subject=HOSTILE, change="new", worse=True, after=hostile.failures[0].id)]
    (line,) = tables.annotations(hostile)
    assert "\n" not in line and "\x1b" not in line
    Path("r.json").write_text(hostile.model_dump_json())
    shown = cli("report", "r.json")
    assert "[bold red]x[/]" in shown.text and "\x1b" not in shown.out


def test_a_passing_run_does_not_speak_for_one_that_is_joined_to_it(cli):
    for status, code in (("pass", 0), ("inconclusive", 3)):
        trials = [Trial(target="a.py", params={"n": code}, status=status)]
        Path(f"{status}.json").write_text(Report(action="check", exit_code=code, trials=trials).as_json())
    assert json.loads(cli("report", "pass.json", "inconclusive.json", "--format", "json").out)["exit_code"] == 3


def test_compare(cli):
    old = FORMAT_1 / "sweep.json"
    fixed = Report.load(old)
    for trial in fixed.trials:
        trial.status, trial.signature = "pass", None
    Path("fixed.json").write_text(fixed.model_dump_json())
    runs = [cli("compare", *pair, "--json", "-") for pair in ((old, old), (old, "fixed.json"), ("fixed.json", old))]
    assert [(run.code, {each["change"] for each in run.report["changes"]}) for run in runs] == [
        (0, {"known"}),
        (0, {"fixed"}),
        (1, {"new"}),
    ]
