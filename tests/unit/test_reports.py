"""Saved runs: every format, hostile text, shards, and the files of each released format."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest
from junitparser import JUnitXml
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from support import FIXTURES, ROOT

from compilecheck import Report, UsageError
from compilecheck.render import html, issue, markdown, tables
from compilecheck.render.findings import findings
from compilecheck.render.sections import limits, sections
from compilecheck.report.model import Change
from compilecheck.running import trial_log
from compilecheck.suite import baseline

FORMAT_1 = FIXTURES / "format-1"
HOSTILE = "=1+1 <script>alert(1)</script> [bold red]x[/] ![a](b) ``` | @someone \x1b[2J\x00\n::error::x\n# big"


@pytest.fixture
def hostile():
    report = Report.load(FORMAT_1 / "sweep.json")
    report.target = report.failures[0].message = report.failures[0].traceback = HOSTILE
    report.notes = [HOSTILE]
    for trial in report.trials:
        trial.params["label"] = trial.target = HOSTILE
    return report


def holds_all_of(new, old):
    if isinstance(old, dict):
        return all(key in new and holds_all_of(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds_all_of, new, old))
    return new == old


@pytest.mark.parametrize("name", ["sweep.json", "triage.json", "nightly.json"])
def test_a_released_report_opens_whole_in_every_format(cli, name):
    saved = FORMAT_1 / name
    assert holds_all_of(json.loads(Report.load(saved).model_dump_json()), json.loads(saved.read_text()))
    for form in ("table", "md", "html", "junit", "csv"):
        run = cli("report", saved, "--format", form)
        assert run.code == 0 and Report.load(saved).trials[-1].target in run.out


def test_a_released_log_and_baseline_open_whole():
    from_log, saved = trial_log.as_report(FORMAT_1 / "sweep.trials.jsonl"), Report.load(FORMAT_1 / "sweep.json")
    assert sorted(each.model_dump_json() for each in from_log.trials) == sorted(
        each.model_dump_json() for each in saved.trials
    )
    assert baseline.load(FORMAT_1 / "baseline.json").text() == (FORMAT_1 / "baseline.json").read_text()


@pytest.mark.parametrize("width", [30, 40, 60])
def test_a_narrow_terminal_breaks_no_value(cli, width):
    out = cli("report", FIXTURES / "format-1" / "sweep.json", COLUMNS=str(width)).out
    grid = out.partition("10 pass, 2 fail")[0]
    assert {"dim=1024", "float64", "backward"} <= set(grid.split()) and max(map(len, grid.splitlines())) <= width
    assert "--workarounds" in cli("bisect", "--help", COLUMNS=str(width)).out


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


def test_the_page_in_a_browser(hostile):
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs Chromium")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        page, events = browser.new_page(), []
        page.on("dialog", events.append)
        page.on("request", events.append)
        page.set_content(html.write(hostile))
        colours = {
            page.locator(f".grid td.{name}").first.evaluate("cell => getComputedStyle(cell).color")
            for name in ("pass", "failure0")
        }
        traceback = page.locator("details", has_text="Traceback").locator("pre")
        assert len(colours) == 2 and not traceback.is_visible()
        page.get_by_text("Traceback").click()
        assert "<script>alert(1)</script>" in traceback.inner_text() and not events
        page.set_content(html.write(Report.load(FORMAT_1 / "triage.json")))
        assert page.locator("svg line.edge").count() == 2 and page.locator("svg circle").count() > 20
        browser.close()


def test_shards_are_joined_and_a_missing_one_is_noticed(cli):
    Path("s.py").write_text("import torch\nn = 1\ntorch.compile(torch.sin, backend='eager')(torch.ones(n))")
    for part in (1, 2):
        assert cli("sweep", "s.py", "-p", "n=1,2,3", "--shard", f"{part}/2", "--json", f"{part}.json").code == 0
    whole = cli("report", "2.json", "1.json", "--format", "json")
    assert whole.code == 0 and [trial["params"]["n"] for trial in whole.report["trials"]] == [1, 2, 3]
    partial = cli("report", "1.json")
    assert partial.code == 3 and "shard 2 of 2 is missing" in partial.text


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


def test_scrubbing(monkeypatch):
    monkeypatch.setenv("LOGNAME", "jkowalska")
    text = 'File "/home/other/a.py" /u/x/env/lib/site-packages/torch/b.py torchinductor_jkowalska https://me:pw@host/x'
    assert issue.scrub(text) == 'File ".../a.py" .../torch/b.py torchinductor_user https://host/x'
