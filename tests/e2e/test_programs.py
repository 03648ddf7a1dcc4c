"""Programs as their owners run them: commands, tests, notebooks and child processes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import CASES, pinned, planted

from compilecheck import machine

LONG = pytest.mark.long
LOGGER = """
import os, sys
seen = [sys.stdin.read(), sorted(os.listdir("out")), open("out/kept").read(), os.environ.get("THEIRS")]
seen += [name for name in sys.modules if name.startswith(("torch", "compilecheck"))]
print("saw", seen)
open("out/" + sys.argv[1], "w").close()
open("out/kept", "w").write("changed")
"""


@pytest.fixture(autouse=True)
def our_python_first(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}")


def test_each_trial_gets_the_same_folder_and_input_and_the_users_own_sitecustomize(cli):
    Path("out").mkdir()
    Path("out/kept").write_text("real")
    Path("log.py").write_text(LOGGER)
    Path("sitecustomize.py").write_text("import os\nos.environ['THEIRS'] = 'ran'")
    words = ["--show-output", "--jobs", "2", "--", "sh", "-c", "PYTHONPATH=. python log.py {n}"]
    swept = cli("sweep", "-p", "n=1,2,3", *words, stdin="1\n2\n")
    assert swept.err.count(r"saw ['1\n2\n', ['kept'], 'real', 'ran']") == 3 and "nothing was compiled" in swept.text
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"kept": "real"}


def test_a_child_whose_pythonpath_is_made_of_sys_path_stays_attached(cli):
    child = "import sys; print('attached:', '_compilecheck_imports' in sys.modules)"
    env = "os.environ | {'PYTHONPATH': os.pathsep.join(sys.path)}"
    start = f"subprocess.run([sys.executable, '-c', {child!r}], env={env})"
    Path("start.py").write_text(f"import os, subprocess, sys\n{start}")
    assert "attached: True" in cli("check", "--show-output", "--", "python", "start.py").err


def test_input_that_no_program_reads_is_left_for_the_shell():
    script = "python -m compilecheck check -- true >/dev/null 2>&1; cat"
    assert subprocess.run(["sh", "-c", script], input="next line", text=True, capture_output=True).stdout == "next line"


def test_a_command_with_nothing_to_check(cli):
    assert "true started no Python process" in cli("check", "--", "true").text
    failed = cli("check", "--", "python", "-c", "raise KeyError('lr')")
    assert failed.code == 3 and "invalid" in failed.text and "KeyError: 'lr'" in failed.text


def test_the_default_timeout_spares_a_program_that_makes_progress(session, request_for, monkeypatch):
    monkeypatch.setattr("compilecheck.running.request.DEFAULT_TIMEOUT", 4)
    step = "torch.compile(torch.sin, backend='eager')(torch.ones(1))"
    loop = f"import time\nfor _ in range(10):\n    {step}\n    time.sleep(0.5)"
    assert session.oracle.ask(request_for(loop)).trial.status == "pass"


@pytest.mark.long
def test_a_failing_test_under_pytest(cli):
    body = planted("len(y) > 8").replace("n = 20", "").replace("\n", "\n    ")
    Path("test_x.py").write_text(f"import pytest, torch\n@pytest.mark.parametrize('n', [4, 40])\ndef test_it(n):{body}")
    run = cli("check", "--json", "-", "--", "pytest", "-p", "no:cacheprovider", "test_x.py")
    (trial,), (failure,) = run.report["trials"], run.report["failures"]
    assert (run.code, trial["attempts"], failure["exception"]) == (1, 2, "wrong output")
    assert failure["user_line"]["file"].endswith("test_x.py")


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.long)])
def test_a_childs_mismatch_is_not_lost(verdict, method):
    body = planted("len(y) > 30").replace("n = 20", "").replace("\n", "\n    ")
    start = f"child = multiprocessing.get_context('{method}').Process(target=work)\n    child.start()\n    child.join()"
    script = f"import multiprocessing\nn = 20\ndef work():{body}\nif __name__ == '__main__':\n    {start}"
    assert verdict(script, params={"n": 40}).trial.status == "fail"


def test_a_notebook_with_magics_fails_in_its_cell(verdict):
    cells = ["import torch\n!echo hello\n%env A=1", "%%time\nwidth = 3", planted(True, setup="x = torch.ones(width)")]
    Path("nb.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": each} for each in cells]}))
    line = verdict(Path("nb.ipynb")).failure.user_line
    assert line.file == "<cell 3 of nb.ipynb>" and "torch.compile" in line.source


def test_a_program_that_runs_only_once_is_confirmed_all_the_same(verdict):
    trial = verdict("import os\nos.makedirs('run1')" + planted(True, "1 / 0")).trial
    assert (trial.status, trial.failed_attempts, trial.attempts) == ("fail", 2, 2) and not Path("run1").exists()


@pytest.mark.long
def test_a_process_out_of_our_sight_is_no_pass(cli):
    run = cli("check", "--", "python", "-I", "-c", "import torch, time; time.sleep(2)")
    assert run.code == 3 and "out of our sight" in run.text


@pytest.mark.long
@pytest.mark.parametrize(
    ("words", "stdin", "code", "said"),
    [
        ("check -- python -m proj.train --config healthy.yaml", "", 0, "pass"),
        ("check proj/train.py", "", 3, "compilecheck check -- python -m proj.train"),
        ("check -- pytest test_darkest.py", "", 1, "wrong output"),
        ("sweep saves_checkpoint.py -p hidden=2,3,4", "", 0, "3 pass"),
        ("sweep own_scratch_file.py -p n=2,3,4,5,6,7,8,9 --jobs 2", "", 0, "8 pass"),
        pytest.param("check runs_only_once.py", "", 1, "FAIL", marks=pinned),
        ("check reads_stdin.py --show-output", "1\n2\n", 0, "tensor(3.)"),
    ],
)
def test_a_real_program(cli, words, stdin, code, said):
    for folder in ("programs", "programs/trainer", "side_effects"):
        shutil.copytree(CASES / folder, ".", dirs_exist_ok=True)
    Path("ckpt.pt").write_text("real")
    run = cli(*words.split(), stdin=stdin)
    assert run.code == code and said in run.text + run.err and Path("ckpt.pt").read_text() == "real"


CHOOSES = """
import layers, torch
device = "cuda" if torch.cuda.is_available() else "cpu"
print("chose", device == "cuda", layers.ON_GPU, __name__, __spec__ and __spec__.name)
torch.compile(lambda x: x + torch.ones(3, device=device), backend="inductor" if device == "cuda" else "eager")(
    torch.ones(3, device=device)
)
"""


@pytest.mark.skipif(bool(machine.gpus()), reason="the command would take the real GPU")
@pytest.mark.parametrize(
    ("words", "chose", "said"),
    [
        ("--gpu-profile h100 -- python train.py", "True True __main__ None", "simulated h100"),
        pytest.param("--gpu-profile h100 -- python -m train", "True True __main__ train", "simulated h100", marks=LONG),
        pytest.param("-- python -m train", "False False __main__ train", "add --gpu-profile h100", marks=LONG),
    ],
)
def test_a_command_that_chooses_cuda_if_there_is_any(cli, words, chose, said):
    Path("train.py").write_text(CHOOSES)
    Path("layers.py").write_text("import torch\nON_GPU = torch.cuda.is_available()")
    run = cli("check", "--show-output", *words.split())
    assert run.code == 0 and f"chose {chose}" in run.err and said in run.text
