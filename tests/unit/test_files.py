"""Files as people save and name them, and what a command may write over. The workers are made up."""

import gzip
import json
import os
import shutil
from pathlib import Path

import pytest
from made_up import PASSES, crashes
from support import FIXTURES, FORMAT_1

from compilecheck.cli import outputs

LOG = FIXTURES / "logs" / "scan_then_argmax.2.11.0.log"
SAVED_AS = {
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture(autouse=True)
def project(workers):
    Path("toy.py").write_text("import repro\nn = 20\n")
    Path("repro.py").write_text("width = 3\n")
    Path("compilecheck.toml").write_text('[[targets]]\ntarget = "toy.py"\n')
    for path in (*filter(Path.is_file, FORMAT_1.iterdir()), LOG):
        shutil.copy(path, path.name.replace(LOG.name, "a.log"))
    shutil.copy(LOG, "b.log")
    workers(lambda job: PASSES)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "words",
    [
        "classify --json a.log b.log",
        "classify a.log --json ./a.log",
        "classify sweep.json --json sweep.json",
        "check toy.py --json toy.py",
        "check toy.py --json baseline.json",
        "check toy.py --json sweep.trials.jsonl",
        "check toy.py --json sweep.json -- sweep.json",
        "compare sweep.json triage.json --json triage.json",
        "compare sweep.trials.jsonl triage.json --json sweep.json",
        "report sweep.json -o sweep.json",
        "report sweep.json -o link.html",
        "reduce toy.py -o toy.py",
        "reduce toy.py -o repro.py",
        "triage toy.py -o .",
        "nightly --json compilecheck.toml",
        "nightly --baseline nightly.json --json nightly.json",
    ],
)
def test_no_output_replaces_an_input_or_a_file_that_is_no_report(cli, words):
    Path("link.html").symlink_to("sweep.json")
    before = contents()
    run = cli(*words.split())
    assert (run.code, contents()) == (2, before) and "would replace" in run.err


def test_json_replaces_a_report_or_an_empty_file(cli):
    Path("empty.json").touch()
    for name in ("empty.json", "triage.json", os.devnull):
        assert cli("check", "toy.py", "--json", name).code == 0
    assert json.loads(Path("triage.json").read_text())["action"] == "check"


def test_a_second_run_on_one_path_is_refused(cli):
    before = contents()
    with outputs.reserved(Path("sweep.json")):
        run = cli("check", "toy.py", "--json", "sweep.json")
    assert (run.code, contents()) == (2, before) and "Another run is writing sweep.json" in run.err
    assert cli("check", "toy.py", "--json", "sweep.json").code == 0


def test_a_report_never_stays_beside_the_log_of_another_run(cli):
    assert cli("check", "missing.py", "--json", "sweep.json").code == 2 and Path("sweep.trials.jsonl").exists()
    assert cli("classify", "a.log", "--json", "sweep.json").code == 0 and not Path("sweep.trials.jsonl").exists()


@pytest.mark.parametrize("form", SAVED_AS)
def test_saved_runs_and_configs_in_any_encoding(cli, form):
    commands = [
        "report sweep.json --format md",
        "report sweep.trials.jsonl --format md",
        "compare sweep.json sweep.trials.jsonl",
        "compare baseline.json nightly.json",
        "nightly -o tonight",
    ]
    clean = [cli(*words.split()) for words in commands]
    for name in ("sweep.json", "sweep.trials.jsonl", "baseline.json", "nightly.json", "compilecheck.toml"):
        Path(name).write_bytes(SAVED_AS[form](Path(name).read_text()))
    again = [cli(*words.split()) for words in commands]
    assert [(run.code, run.out) for run in again] == [(0, run.out) for run in clean]
    assert "10 pass, 2 fail" in again[1].text and "known" in again[2].text


def test_a_run_resumes_from_a_log_in_utf_16(cli):
    cli("check", "toy.py", "--json", "r.json")
    Path("r.trials.jsonl").write_bytes(SAVED_AS["utf-16"](Path("r.trials.jsonl").read_text()))
    assert "came from the earlier run" in cli("sweep", "toy.py", "-p", "n=20,21", "--json", "r.json", "--resume").text
    assert "2 pass" in cli("report", "r.trials.jsonl").text


def test_a_trial_log_that_lost_lines_says_so(cli):
    Path("sweep.trials.jsonl").write_text(Path("sweep.trials.jsonl").read_text().replace('"fail"', '"fial"'))
    run = cli("report", "sweep.trials.jsonl")
    assert run.code == 3 and "2 of the 12 trials in sweep.trials.jsonl are damaged" in run.text


def test_a_baseline_that_was_edited_by_hand(cli):
    clean = cli("compare", "baseline.json", "nightly.json").out
    Path("baseline.json").write_text(Path("baseline.json").read_text().replace('"pass"', '" PASS "'))
    assert cli("compare", "baseline.json", "nightly.json").out == clean


def test_each_wrong_kind_of_file_is_named_for_what_it_is(cli):
    assert "baseline.json is a baseline" in cli("report", "baseline.json").err
    Path("ansi.json").write_bytes(Path("sweep.json").read_text().replace("cumprod", "größe").encode("cp1252"))
    assert "not text in UTF-8 or UTF-16" in cli("report", "ansi.json").err


def test_a_name_that_is_not_utf_8_and_a_lone_surrogate(cli, workers):
    script, log, report = (os.fsdecode(b"caf\xe9" + suffix) for suffix in (b".py", b".log", b".json"))
    shutil.copy("toy.py", script)
    shutil.copy(LOG, log)
    workers(lambda job: crashes("KeyError: half of \ud83d a pair"))
    assert cli("classify", log, "--json", report).code == 0
    assert json.loads(Path(report).read_text())["failures"][0]["logs"] == ["caf\\udce9.log"]
    assert cli("check", script, "--json", report).code == 1
    for form in ("table", "md", "html", "junit", "json"):
        run = cli("report", report, "--format", form)
        assert run.code == 0 and "ud83d a pair" in run.text
    assert cli("triage", script, "-o", "out").code == 0
