"""What the controller makes of a culprit, with made-up workers."""

import io
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from made_up import COMPARED, PASSES, attempt
from rich.console import Console

from compilecheck import Report
from compilecheck.protocol.calls import WrongCall
from compilecheck.protocol.locating import Culprit, Drift, Locate, Located, Locating, Origin
from compilecheck.protocol.outcomes import Discrepancy, Mismatch, UserLine
from compilecheck.render import html, issue, tables, terminal
from compilecheck.render.phrases import Legend
from compilecheck.render.sections import sections
from compilecheck.render.sightings import sightings
from compilecheck.report.model import Failure, Location, Sighting, Trial
from compilecheck.verdicts.culprits import before_the_search

WRONG = Mismatch(Discrepancy("gradient", "values", "off by 1"), "Net")
POOL = "aten.avg_pool2d_backward.default"
SCRIPT = "import torch\nn = 3\ntorch.compile(torch.sin)(torch.ones(n))\n"


def blaming(operator):
    """Workers whose gradient is wrong, and that find this operator at fault when they are asked."""
    origin = Origin("blocks.1.pool", "AvgPool1d", UserLine(str(Path("layers.py").absolute()), 11, "forward", "pool(x)"))
    layers = [Drift("head", "backward", 0), Drift("blocks.1.pool", "backward", 0.2)]
    located = Located(
        2, Culprit([operator], [operator], origin, "values", True, "torch.float32", is_torchs=True), layers=layers
    )

    def events(job):
        asked = [probe.first_call for probe in job.probes if isinstance(probe, Locate)]
        return [
            COMPARED,
            WrongCall(2, "backward", 1, "new", False),
            *([Locating(WRONG), located] if asked == [2] else []),
            WRONG,
        ]

    return events


def test_the_location_leads_the_output_and_matches_the_catalogue(cli, workers):
    Path("s.py").write_text(SCRIPT)
    workers(blaming(POOL))
    lines = [line.strip() for line in cli("check", "s.py", "--json", "r.json").out.splitlines()]
    assert lines[:2] == [
        "FAIL  wrong gradient from aten.avg_pool2d_backward: a bug in torch 2.12.1 (CPU)",
        "in blocks.1.pool (AvgPool1d), layers.py:11, call 2",
    ]
    report = Report.load("r.json")
    assert report.failures[0].known.name == "avg-pool-ceil-gradient" and report.trials[0].attempts == 2
    assert "<title>blocks.1.pool, backward: 0.2</title>" in html.write(report)
    draft = issue.draft(report.model_copy(update={"notes": ["raise --budget"]}), None)
    assert "wrong gradient from aten.avg" in draft.partition("\n")[0] and "--budget" not in draft
    assert "IN YOUR OWN WORDS" in draft and "nightly build of torch was not tried" in draft
    report.failures[0].cause = "The failure needs TORCHINDUCTOR_MEMORY_PLANNING=1 in the environment, which ..."
    assert "TORCHINDUCTOR_MEMORY_PLANNING=1\n```" in issue.draft(report, None)


def test_nightly_calls_a_second_bug_in_one_function_new(cli, workers):
    Path("s.py").write_text(SCRIPT)
    Path("compilecheck.toml").write_text('[[targets]]\ntarget = "s.py"\n')

    def tonight():
        run = cli("nightly", "--json", "-")
        return run.code, [each["change"] for each in run.report["changes"]]

    workers(blaming(POOL))
    assert cli("nightly", "--update-baseline").code == 0
    assert tonight() == (0, ["known"])
    workers(blaming("aten.amin.default"))
    assert tonight() == (1, ["new"])
    baseline = Path("reports/baseline.json")
    baseline.write_text(baseline.read_text().replace('"identities"', '"as the first release had none"'))
    assert tonight() == (0, ["known"])


def two_programs(workers, suite):
    """Both have a wrong gradient with one signature from n=3 on, but from different operators."""
    for name in "ab":
        Path(f"{name}.py").write_text(f"{SCRIPT}# {name}\n")
    Path("compilecheck.toml").write_text("".join(f'[[targets]]\ntarget = "{name}.py"\n{suite}\n' for name in "ab"))

    def events(job):
        text = job.program.source.text
        if int(re.search(r"n = (\d+)", text)[1]) < 3:
            return PASSES
        return blaming("aten.amin.default" if "# b" in text else POOL)(job)

    workers(events)


def test_the_search_in_a_second_program_locates_its_own_bug(cli, workers):
    two_programs(workers, 'params = {n = 1}\nboundaries = ["n=1:8"]')
    run = cli("nightly", "--json", "r.json")
    report = Report.load("r.json")
    assert [each.location.operator for each in report.failures] == [POOL, "aten.amin.default"], run.out
    failed = [sum(each.failed for each in report.trials if each.target == name) for name in ("a.py", "b.py")]
    assert [each.count for each in report.failures] == failed
    assert [Legend(report, name).letter(report.failures[0].id) for name in ("a.py", "b.py")] == ["A", "B"]


def test_each_output_gives_a_program_its_own_bug_among_those_of_one_signature(cli, workers):
    two_programs(workers, "")
    run = cli("nightly", "--json", "r.json")
    assert re.search(r"a\.py.* FAIL A", run.out) and re.search(r"b\.py.* FAIL B", run.out), run.out
    report = Report.load("r.json")
    report.failures[1].user_line.line = 22
    report.failures[1].exception = "the second"
    assert [re.search(r"line=(\d+)", each)[1] for each in tables.annotations(report)] == ["11", "22"]
    for action in ("nightly", "sweep"):
        failures = ElementTree.fromstring(tables.junit(report.model_copy(update={"action": action}))).iter("failure")
        assert ["the second" in each.get("message") for each in failures][:2] == [False, True]


def test_a_search_that_crashes_or_hangs_leaves_the_verdict_alone():
    crashed = attempt(COMPARED, Locating(WRONG), signal="SIGSEGV", exit_code=-11)
    for settled in map(before_the_search, (crashed, replace(crashed, stopped="timeout"))):
        assert (settled.outcome, settled.stopped, settled.main.signal) == (WRONG, None, None)


def test_a_title_is_cut_between_words():
    failure = Failure(
        id="a", exception="ValueError", message="sizes " + "1234567.25 " * 30, operator="aten.cat.default"
    )
    title = issue.title(failure)
    assert title.startswith("[torch.compile] ValueError from aten.cat: sizes") and title.endswith(" 1234567.25 ...")


def test_a_sweep_with_long_names_fits_a_terminal_and_says_each_bug_once():
    name, where = (
        "_scaled_dot_product_flash_attention_for_cpu",
        Location(operators=["aten.sum.default"], operator="aten.sum.default"),
    )
    report = Report(
        action="sweep",
        sampled=["ops"],
        trials=[Trial(target="ops", status="fail", signature="a")],
        failures=[Failure(id=id, identity="one", exception="E", message="x" * 60, location=where) for id in "ab"],
        sightings=[Sighting(signature=id, subject=name, command=f"triage {name}") for id in "ab"],
    )
    for brief, leads in ((True, 0), (False, 1)):
        console = Console(width=80, file=io.StringIO())
        terminal.show(sections(report, brief), console)
        text = console.file.getvalue()
        assert re.search(r"A +_scaled_dot\w+\.\. +E:", text) and f"triage {name}" in text
        assert text.count("E from aten.sum") == leads


def test_two_bugs_in_one_operator_get_a_letter_each():
    report = Report(
        failures=[Failure(id="same", identity=bug, exception="wrong output") for bug in ("one", "two")],
        sightings=[Sighting(signature="same", identity=bug, subject="sum", command=bug) for bug in ("one", "two")],
    )
    table, *_, commands = sightings(report, [])
    assert [row[0].text for row in table.rows] == ["A", "B"] and commands.text == "one  # A\ntwo  # B"
