"""Commands and notebooks, as they are read."""

import json
import os
import sys
from pathlib import Path

import pytest
from made_up import PASSES, attempt, crashes

from compilecheck import UsageError
from compilecheck.protocol.outcomes import CommandFailed
from compilecheck.targets import command, reading
from compilecheck.targets.proper_command import proper_command
from compilecheck.verdicts.commands import with_its_error


def words_at(words, **given):
    target = command.read([sys.executable, *words]).knowing(values := {name: [text] for name, text in given.items()})
    return list(target.program(target.point(values)).words[1:])


def test_a_parameter_reaches_the_command_as_it_was_typed():
    typed = words_at(
        ["--n={n}", "{rate}", "{tag}", "{{epoch}}.pt", "${HOME}", '{"a": 1}'], n="8", rate="0.10", tag="007"
    )
    assert typed == ["--n=8", "0.10", "007", "{epoch}.pt", "${HOME}", '{"a": 1}']
    assert words_at(["-c", "print(f'{x}', {n})"], n="3") == ["-c", "print(f'{x}', 3)"]
    with pytest.raises(UsageError, match=r"-p epoch=VALUE.*write \{\{epoch\}\}"):
        words_at(["{epoch}.pt"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["pyhton", "train.py"], "no program called 'pyhton'"),
        (["python train.py"], "separate words"),
        (["ROWS=2", "python"], "start the command with: env ROWS=2"),
        (["run.sh"], "bash run.sh"),
        ([], "Name a target"),
    ],
)
def test_a_command_that_cannot_start(cli, words, message):
    Path("run.sh").write_text("true")
    run = cli("check", "--", *words)
    assert run.code == 2 and message in run.err


def test_a_file_or_a_scenario_after_the_dashes_is_the_target():
    assert [reading.after_dashes([first, "-x"])[0] for first in ("a.py", "a.py:f", "a.ipynb", "cumprod", "pytest")] == [
        *("a.py", "a.py:f", "a.ipynb", "cumprod"),
        command.COMMAND,
    ]


def test_a_chosen_interpreter_also_runs_a_console_script():
    Path("train").write_text(f"#!{sys.executable}\n")
    Path("train").chmod(0o755)
    run = command.read(["./train", "-v"]).under("/other/bin/python").program({})
    assert (run.words, run.first_on_path) == (["/other/bin/python", os.path.abspath("train"), "-v"], "/other/bin")


def test_a_size_in_a_command_is_searched_and_replayed(cli, workers):
    workers(lambda job: crashes() if int(job.program.words[-1]) > 20 else PASSES)
    found = cli("bisect", "--dim", "1:64", "--no-cause", "--json", "-", "--", "echo", "{n}").report
    assert [(each["passing"], each["failing"]) for each in found["boundaries"]] == [(20, 21)]
    assert found["next_command"] == "compilecheck triage -p n=21 -- echo '{n}'"


def test_a_suite_runs_a_command_in_its_own_folder(cli, workers):
    Path("project").mkdir()
    Path("project/compilecheck.toml").write_text('[[targets]]\ncommand = ["echo", "{n}"]\nparams = { n = [1, 2] }')
    seen = []
    workers(lambda job: seen.append((job.program.words[-1], job.program.folder)) or PASSES)
    assert cli("nightly", "--config", "project/compilecheck.toml").code == 0
    assert sorted(seen) == [(n, os.path.abspath("project")) for n in "12"]


def test_a_failed_command_is_known_by_its_childs_error_and_not_by_the_launchers():
    trace = 'Traceback (most recent call last):\n  File "t.py", line 3, in f\n    g()\n{}\n'
    output = "".join(map(trace.format, ["OSError: logged", "KeyError: 'lr'", "errors.ChildFailedError: 1"]))
    assert with_its_error(attempt(CommandFailed(1), output=output)).outcome.traceback.strip().endswith("KeyError: 'lr'")
    assert "code 7 after: no data" in with_its_error(attempt(CommandFailed(7), output="no data\n")).outcome.traceback


@pytest.mark.parametrize(
    ("file", "text", "reason", "words"),
    [
        ("proj/train.py", "from . import net", "ImportError: attempted relative import", "python -m proj.train"),
        ("proj/train.py", "import proj.net", "No module named 'proj'", "python -m proj.train"),
        ("test_x.py", "def test_it(): ...", "nothing was compiled", "pytest test_x.py"),
        ("test_x.py", "class TestIt:\n    def test_it(self): ...", "nothing was compiled", "pytest test_x.py"),
        ("x.py", "class It(TestCase):\n    def test_it(self): ...", "nothing was compiled", "pytest x.py"),
        ("train.py", "class Net(LightningModule):\n    def test_step(self): ...", "nothing was compiled", None),
        ("train.py", "def test(model): ...\ntest(1)", "nothing was compiled", None),
        ("ddp.py", "", "environment variable RANK expected", "torchrun --nproc-per-node 2 ddp.py"),
        ("proj/train.py", "import yaml", "No module named 'yaml'", None),
    ],
)
def test_a_file_that_is_no_script_gets_the_command_that_runs_it(file, text, reason, words):
    Path("proj").mkdir()
    Path("proj/__init__.py").touch()
    Path(file).write_text(text)
    found = proper_command(reading.read(file), reason)
    assert (found and " ".join(found[1])) == words


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_notebooks_constants_are_parameters_and_its_magics_stay(encoding):
    cells = ["!ls\nn = 8\nfiles = !ls", "%%bash\nm = 3", "%%time\nif n:\n    %env A=1\nx = torch.ones(5)"]
    saved = [{"cell_type": "markdown", "source": "k = 1"}, *({"cell_type": "code", "source": [each]} for each in cells)]
    Path("nb.ipynb").write_text(json.dumps({"cells": saved}), encoding=encoding)
    target = reading.read("nb.ipynb")
    assert list(target.params) == ["n", "x_dim0"]
    assert target.program({"n": 9, "x_dim0": 6}).cells == [
        cells[0].replace("8", "9"),
        cells[1],
        cells[2].replace("5", "6"),
    ]
