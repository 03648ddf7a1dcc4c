"""What a run shows and saves holds no secret, and nothing that steers its reader. The workers are made up."""

import json
import re
import sys
from pathlib import Path

import pytest
from made_up import PASSES, crashes
from support import FORMAT_1

import compilecheck
from compilecheck import Report, privacy
from compilecheck.render import html

SECRET = "t0p-s3cret"
ARGS = ["--hf-token", SECRET, "--max-tokens", "5", "--data", "https://me:pa55@host/set"]
FORMATS = ("table", "md", "html", "junit", "csv", "json")


@pytest.fixture(autouse=True)
def project(workers, monkeypatch, tmp_path):
    monkeypatch.setattr(privacy, "_remembered", {})
    monkeypatch.setenv("COMPILECHECK_CACHE", str(tmp_path / "cache"))
    Path("x.py").write_text("n = 20\nlabel = 'a'\n")
    workers(lambda job: crashes(f"KeyError: 'no access with {SECRET}'"))


def all_saved():
    files = (path for path in Path().rglob("*") if path.is_file() and path.suffix != ".toml")
    return "".join(path.read_text() for path in files)


@pytest.mark.parametrize("command", ["check", "sweep -p n=1,2", "bisect --dim n=1:4", "reduce", "triage"])
def test_no_command_shows_or_saves_a_secret(cli, command):
    run = cli(*command.split(), "x.py", "--json", "r.json", "--", *ARGS)
    assert not re.search(f"{SECRET}|pa55", run.out + run.err + all_saved())
    report = Report.load("r.json")
    rest = "REDACTED --data REDACTED" if command == "triage" else "5 --data https://host/set"
    for line in (report.command, report.failures[0].replay):
        assert line.endswith(f"-- --hf-token REDACTED --max-tokens {rest}")


@pytest.mark.parametrize("target", [["x.py"], ["--", sys.executable, "x.py"]])
def test_the_secrets_of_a_source_and_of_its_configs_are_not_shared(cli, workers, target):
    Path("x.py").write_text('import torch\nWANDB_API_KEY = "in-source-1"\ntorch.compile(open("conf.yaml"))\n')
    Path("conf.yaml").write_text("logger:\n  password: in-config-2  # ours\nname: run-number-3\n")
    workers(lambda job: crashes("KeyError: in-source-1 or in-config-2 in run-number-3"))
    run = cli("triage", "-o", "out", *target)
    shared = run.out + "".join(path.read_text() for path in Path("out").iterdir())
    assert not re.search("in-source-1|in-config-2", shared) and "REDACTED or REDACTED in run-number-3" in shared


@pytest.mark.parametrize("target", [["x.py", "--"], ["--", "x.py"], ["--", sys.executable, "x.py"]])
def test_the_folder_of_a_triage_has_only_the_arguments_that_the_reproducer_needs(cli, workers, target):
    def events_of(job):
        needed = "wide" in repr(job) and "--user" in repr(job)
        return crashes("KeyError: no hunter22 for 'kowalska'") if needed else PASSES

    Path("x.py").write_text("import torch\ntorch.compile(torch.sin)\n")
    workers(events_of)
    cli("triage", "-o", "out", *target, "-t", "hunter22", "--layout", "wide", "--user", "kowalska", "lr=0.0125")
    shared = "".join(path.read_text() for path in Path("out").iterdir())
    assert not re.search("hunter22|kowalska|0.0125", shared)
    assert "-t REDACTED --layout REDACTED --user REDACTED lr=REDACTED" in Report.load("out/report.json").command
    assert sys.executable in target or "'wide'" in Path("out/smaller.py").read_text()


def test_the_folder_of_a_triage_does_not_say_where_a_commands_programs_lie(cli, tmp_path_factory):
    script = tmp_path_factory.mktemp("kestrel") / "train.py"
    script.touch()
    cli("triage", "-o", "out", "--", sys.executable, script)
    assert Report.load("out/report.json").target == f".../{Path(sys.executable).name} .../train.py"


def test_a_command_line_is_named_without_its_secret(cli):
    run = cli("check", "--json", "r.json", "--", sys.executable, "-m", "train", *ARGS)
    assert not re.search(f"{SECRET}|pa55", run.out + run.err + all_saved())
    assert "-m train --hf-token REDACTED --max-tokens 5" in Report.load("r.json").target


def test_a_secret_as_a_parameter_and_through_the_api():
    Path("x.py").write_text("password = ''\ntoken = ''\n")
    report = compilecheck.check("x.py", {"password": "abc", "token": "cls"}, args=ARGS)
    assert SECRET not in report.model_dump_json()
    assert report.trials[0].params == {"password": "REDACTED", "token": "cls"}


def test_a_baseline_holds_no_secret_and_outlives_a_new_one(cli, workers):
    workers(lambda job: crashes())
    config = '[[targets]]\ntarget = "x.py"\nargs = {}\n'
    Path("compilecheck.toml").write_text(config.format(json.dumps(ARGS)))
    assert cli("nightly", "--update-baseline").code == 0 and SECRET not in all_saved()
    accepted = Path("reports/baseline.json")
    accepted.write_text(accepted.read_text().replace("REDACTED", SECRET))  # as the first release wrote it
    Path("compilecheck.toml").write_text(config.format(json.dumps(ARGS).replace(SECRET, "another")))
    privacy._remembered.clear()
    run = cli("nightly", "--json", "-")
    assert (run.code, [change["change"] for change in run.report["changes"]]) == (0, ["known"])


def test_bisect_without_a_target_asks_for_arguments_that_were_not_kept(cli):
    cli("check", "x.py", "--", *ARGS)
    run = cli("bisect")
    assert run.code == 2 and "held a secret" in run.err


def test_a_reproducer_is_checked_after_its_paths_are_removed(cli, workers):
    Path("x.py").write_text('import torch\ntorch.compile(torch.load("/home/someone/model.pt"))()\n')
    tasks = []
    workers(lambda task: tasks.append(repr(task)) or (crashes() if "/home/someone" in tasks[-1] else PASSES))
    run = cli("reduce", "x.py", "--json", "-")
    assert ".../model.pt" in tasks[-1] and run.report["reduction"]["source"] == Path("reduced.py").read_text()
    assert not run.report["reduction"]["verified"] and "put them back" in run.report["notes"][-1]


def test_resuming_is_not_fooled_by_hidden_arguments(cli, workers):
    workers(lambda job: PASSES)
    resumed = [
        "came from the earlier run" in cli("check", "x.py", "--json", "r.json", "--resume", "--", "--token", token).text
        for token in (SECRET, SECRET, "another-one")
    ]
    assert resumed == [False, True, False]


@pytest.mark.parametrize(
    "text", ["a\n::error::x", "::error::x", f"{'word ' * 14}::add-mask::x", "a ##[error]x", "a\u202eb\u2066"]
)
def test_no_text_commands_a_runner_or_turns_the_line_round(cli, workers, text):
    workers(lambda job: crashes(f"ValueError: {text}"))
    run = cli("sweep", "x.py", "-p", f"label={text},b", "--json", "r.json")
    report = Report.load("r.json")
    assert report.trials[0].params["label"] == text
    report.notes = [text]
    Path("noted.json").write_text(report.model_dump_json())
    shown = [run.out, run.err, Path("r.json").read_text(), cli("check", f"no\n{text}.py").err]
    shown += [cli("report", "noted.json", "--format", form).out for form in FORMATS]
    assert not any(re.search(r"(?m)^\s*::|##\[|[\u202e\u2066]", each) for each in shown)


def test_only_a_known_issue_on_the_web_becomes_a_link():
    report = Report.load(FORMAT_1 / "triage.json")
    for failure in report.failures:
        failure.known.url, failure.operator = "javascript:alert(1)", "https://example.com/"
    assert "<a " not in html.write(report)
