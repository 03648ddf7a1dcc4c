"""Against real torch: every attempt starts from the same files, and a program ends as it would by itself."""

import os
import shlex
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest
from support import planted
from trees import RESTRICTED, make, snapshot

from compilecheck.diagnose.session import Session
from compilecheck.report.build import Run
from compilecheck.settings import Settings
from compilecheck.targets import reading

HEALTHY = "torch.compile(torch.sin, backend='eager')(torch.ones(2))\n"
LOGS = """
import atexit, threading, time
log = open("out/log", "w")
log.write("body ")
atexit.register(log.write, "handler")
threading.Thread(target=lambda: time.sleep(0.5) or log.write("thread ")).start()
"""


@pytest.fixture(scope="module")
def restricted(private_cache, tmp_path_factory):
    """A session whose workers have no privileges and no namespaces."""
    python = tmp_path_factory.mktemp("restricted") / Path(sys.prefix).name / "bin" / "python"
    make({python: f'#!/bin/sh\nexec {shlex.join([*RESTRICTED, sys.executable])} "$@"\n'})
    python.chmod(0o755)
    with Session(Run("check"), Settings(python=str(python))) as session:
        yield session


@pytest.fixture(params=["session", pytest.param("restricted", marks=pytest.mark.long)])
def trial_of(request):
    session = request.getfixturevalue(request.param)

    def ask(text, path="script.py", **options):
        make({path: f"import torch  # {Path.cwd()}\n{text}"})
        asked = session.places.request_for(reading.read(path), {})
        asked = replace(asked, place=replace(asked.place, settings=replace(asked.place.settings, **options)))
        before = snapshot(Path(path).parent)
        trial = session.oracle.ask(asked).trial
        assert options.keys() & {"in_place", "writable"} or snapshot(Path(path).parent) == before
        return trial

    return ask


def in_a_function(text):
    return "def work():" + textwrap.indent(text, "    ")


def test_a_trainer_that_resumes_fails_every_time(trial_of):
    resumes = "import os\nresumed = os.path.exists('ckpt.pt')\ntorch.save(1, 'ckpt.pt')"
    trial = trial_of(resumes + planted("not resumed"))
    assert (trial.status, trial.failed_attempts, trial.attempts) == ("fail", 2, 2)


def test_a_script_above_the_working_folder_with_dropout_keeps_the_checkpoint(trial_of, monkeypatch):
    make({"ckpt.pt": "finished", "below/file": ""})
    monkeypatch.chdir("below")
    step = "torch.compile(torch.nn.Dropout(), backend='aot_eager')(torch.ones(64))"
    assert trial_of(f"torch.save(1, '../ckpt.pt')\n{step}\ntorch.load('../ckpt.pt')", "../script.py").status == "pass"


def test_a_thread_that_outlives_the_script_is_checked(trial_of):
    late = "import threading\nthreading.Timer(0.5, work).start()"
    assert trial_of(HEALTHY + in_a_function(planted(True)) + late).status == "fail"


def test_a_child_that_outlives_the_script_is_checked(trial_of):
    late = "import os, time\nif os.fork() == 0:\n    time.sleep(0.5)\n    work()"
    assert trial_of(HEALTHY + in_a_function(planted(True)) + late).status == "fail"


@pytest.mark.parametrize(
    ("ending", "options", "status"),
    [
        (HEALTHY, {"in_place": True}, "pass"),
        (planted(True), {"in_place": True}, "fail"),
        (f"while True:\n    {HEALTHY}", {"writable": ["out"], "calls": 2}, "pass"),
        ("raise KeyError", {"in_place": True}, "invalid"),
    ],
    ids=["end", "mismatch", "calls", "error"],
)
def test_real_writes_are_finished_however_the_program_ends(trial_of, ending, options, status):
    os.mkdir("out")
    assert trial_of(LOGS + ending, **options).status == status
    assert Path("out/log").read_text() == "body thread handler"


def test_a_child_finishes_its_real_writes(trial_of):
    child = "import subprocess\nsubprocess.Popen('sleep 1; echo saved > last.pt', shell=True)"
    assert trial_of(HEALTHY + child, in_place=True).status == "pass"
    assert Path("last.pt").read_text() == "saved\n"


def test_a_timeout_sends_no_signal_that_programs_use(trial_of):
    requeue = "signal.signal(signal.SIGUSR1, lambda *_: open('requeued', 'w'))"
    trial = trial_of(f"import signal, time\n{requeue}\ntime.sleep(100)", in_place=True, timeout=1)
    assert trial.status == "inconclusive" and not Path("requeued").exists()


def test_a_reproducer_that_still_saves_is_run_privately(session, request_for):
    attempt = session.oracle.run_plain(request_for("").place, f"open({os.path.abspath('saved')!r}, 'w')")
    assert attempt.outcome.code == 0 and not Path("saved").exists()
