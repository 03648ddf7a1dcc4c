"""Work that was cut short never comes out green. The workers are made up; all else is real."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from junitparser import JUnitXml
from made_up import PASSES, crashes
from support import FORMAT_1

from compilecheck import Report
from compilecheck.diagnose import probing
from compilecheck.protocol.probes import Setup

SWEEP = ["sweep", "s.py", "-p", "n=1,2,3,4", "--jobs", "1"]


@pytest.fixture(autouse=True)
def script(workers):
    Path("s.py").write_text("n = 20\n")
    workers(lambda job: PASSES)


def junit_errors(cli, *runs):
    return JUnitXml.fromstring(cli("report", *runs, "--format", "junit").out.encode()).errors


def test_shards_join_as_complete_only_if_each_is(cli):
    for part in (1, 2):
        assert cli(*SWEEP, "--shard", f"{part}/2", "--json", f"{part}.json").code == 0
    whole = cli("report", "2.json", "1.json", "--format", "json")
    assert (whole.code, whole.report["complete"], junit_errors(cli, "1.json", "2.json")) == (0, True, 0)
    assert [trial["params"]["n"] for trial in whole.report["trials"]] == [1, 2, 3, 4]
    missing = cli("report", "1.json")
    assert missing.code == 3 and "shard 2 of 2 is missing" in missing.text
    for limit in (["--budget", "0.000001"], ["--max-trials", "1"]):
        assert cli(*SWEEP, "--shard", "2/2", *limit, "--json", "2.json").code == 3
        cut = cli("report", "1.json", "2.json", "--format", "json")
        assert (cut.code, cut.report["complete"], junit_errors(cli, "1.json", "2.json")) == (3, False, 1)


def test_only_the_trials_of_an_unchanged_script_are_resumed(cli):
    def resumed():
        cli(*SWEEP, "--json", "run.json", "--resume")
        return sum(trial.resumed for trial in Report.load("run.json").trials)

    assert [resumed(), resumed()] == [0, 4]
    Path("s.py").write_text("n = 20  # changed\n")
    assert resumed() == 0


def test_no_trial_is_resumed_under_another_python_with_the_same_versions(cli):
    """Its torch may be a patched copy."""

    def resumed(*options):
        assert cli(*SWEEP, "--json", "run.json", "--resume", *options).code == 0
        return sum(trial.resumed for trial in Report.load("run.json").trials)

    Path("patched").symlink_to(sys.executable)
    assert [resumed(), resumed("--python", "./patched"), resumed("--python", "./patched")] == [0, 0, 4]


def test_a_shard_with_no_points_is_complete(cli):
    assert cli(*SWEEP, "--shard", "5/5").code == 0


def test_an_interrupted_sweep_is_no_verdict_for_any_later_command(cli, workers):
    def interrupted_at_three(job):
        if "3" in job.program.source.text:
            raise KeyboardInterrupt
        return PASSES

    assert cli(*SWEEP, "--json", "whole.json").code == cli("report", "whole.trials.jsonl").code == 0
    workers(interrupted_at_three)
    assert cli(*SWEEP, "--json", "cut.json").code == 130
    compared = cli("compare", "whole.json", "cut.json")
    assert compared.code == 3 and "Nothing got worse" not in compared.text
    for saved in ("cut.json", "cut.trials.jsonl"):
        shown = cli("report", saved)
        assert shown.code == 3 and "Incomplete" in shown.text and junit_errors(cli, saved) == 1


def test_a_failure_stands_however_little_ran(cli, workers):
    workers(lambda job: crashes())
    run = cli(*SWEEP, "--max-trials", "1", "--json", "-")
    assert (run.code, run.report["complete"]) == (1, False)


@pytest.mark.parametrize("words", ["bisect s.py --dim", "bisect s.py --stage", "reduce s.py", "triage s.py", "nightly"])
def test_no_command_answers_without_running(cli, words):
    Path("compilecheck.toml").write_text('[[targets]]\ntarget = "s.py"\nparams = { n = [1, 2] }')
    limit = ["--max-trials", "1"] if words == "nightly" else ["--budget", "0.000001"]
    run = cli(*words.split(), *limit, "--json", "-")
    assert (run.code, run.report["complete"]) == (3, False) and "budget ran out" in run.report["notes"][-1]


@pytest.mark.parametrize(
    ("mended_by", "limit", "code", "complete"),
    [("capture_scalar_outputs", "99", 0, True), ("capture_scalar_outputs", "10", 3, False), ("nothing", "99", 3, True)],
)
def test_a_search_for_workarounds_exits_0_only_with_one(cli, workers, mended_by, limit, code, complete):
    workers(lambda job: PASSES if any(mended_by in p.code for p in job.probes if isinstance(p, Setup)) else crashes())
    run = cli("bisect", "s.py", "--workarounds", "--max-trials", limit, "--json", "-")
    assert (run.code, run.report["complete"], bool(run.report["workarounds"])) == (code, complete, not code)
    assert run.report["ablation"]["first_failing_backend"] == "eager" or not complete


def test_a_night_that_lost_its_gpu(cli, workers):
    Path("compilecheck.toml").write_text('devices = ["cuda"]\n[[targets]]\ntarget = "s.py"')
    workers(lambda job: PASSES, gpus=1)
    assert cli("nightly", "--update-baseline").code == cli("nightly").code == 0
    accepted = Path("reports/baseline.json").read_text()
    workers(lambda job: PASSES, gpus=0)
    lost = cli("nightly")
    assert lost.code == 3 and lost.err.startswith("There is no GPU") and "from a real GPU" in lost.text
    assert cli("nightly", "--update-baseline").code == 3 and Path("reports/baseline.json").read_text() == accepted


def test_the_first_releases_files_say_whether_they_are_complete(cli):
    saved = json.loads((FORMAT_1 / "sweep.json").read_text())
    cut = [{"interrupted": True}, {"notes": ["The budget ran out before every point was tried."]}]
    assert [Report.model_validate(saved | change).complete for change in [{}, *cut]] == [True, False, False]
    shutil.copy(FORMAT_1 / "sweep.trials.jsonl", ".")
    alone = cli("report", "sweep.trials.jsonl", "--format", "json")
    beside = cli("report", FORMAT_1 / "sweep.trials.jsonl", "--format", "json")
    assert (alone.report["complete"], beside.report["complete"]) == (False, True)


@pytest.mark.parametrize("when", ["searching", "confirming"])
def test_an_interrupted_bisection_keeps_the_edge_that_it_has_shown(cli, workers, monkeypatch, when):
    def interrupt(*_):
        raise KeyboardInterrupt

    def fails_above_32(job):
        size = int(job.program.source.text.removeprefix("n = "))
        if when == "searching" and {32, 33} <= tried and len(tried) > 20:
            interrupt()
        tried.add(size)
        return crashes() if size > 32 else PASSES

    tried = set()
    workers(fails_above_32)
    monkeypatch.setattr(probing, "in_full", interrupt)
    run = cli("bisect", "s.py", "--dim", "n=1:4096", "--jobs", "1", "--json", "cut.json")
    saved = Report.load("cut.json")
    assert run.code == 130 and "n=32 passes, n=33 fails" in run.out and not (saved.boundaries or saved.rules)
    assert [(each.passing, each.failing) for each in saved.ranges] == [(32, 33)]
    assert saved.searches[0].stopped == ("interrupted" if when == "searching" else "answered")
    assert saved.searches[0].seen[32] == "pass"
