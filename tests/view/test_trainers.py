"""Real trainers that rotate their checkpoints in an absolute folder. `make private` runs these."""

import contextlib
import importlib.util
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import pytest
from support import CASES, processes_marked, wait_until
from trees import RESTRICTED, snapshot

pytestmark = pytest.mark.long
COMMANDS = [
    "check train.py",
    "sweep train.py -p width=4,5",
    "bisect train.py --dim width=4:5",
    "triage train.py -p width=5 --budget 3000",
]


@pytest.fixture(params=["trainer_rotates.py", "lightning_rotates.py"])
def checkpoints(request, tmp_path, monkeypatch):
    """What a finished run has left."""
    for package in ("accelerate", "lightning", "transformers"):
        if not importlib.util.find_spec(package):
            pytest.skip(f"needs {package}")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir("project")
    shutil.copy(CASES / "side_effects" / request.param, "train.py")
    subprocess.run([sys.executable, "train.py", folder := tmp_path / "checkpoints"], check=True)
    return folder


def words(command, folder, *options):
    return [sys.executable, "-m", "compilecheck", *command.split(), *options, "--", folder]


def verdicts(command):
    done = subprocess.run(command, capture_output=True, text=True)
    report = json.loads(done.stdout)
    own = {(each["params"].get("width"), each["status"]) for each in report["trials"] if not each["variation"]}
    return done.returncode, own, {each["id"] for each in report["failures"]}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_checkpoints_stay_and_the_verdicts_are_those_in_place(checkpoints, command):
    before = snapshot(checkpoints)
    private = verdicts([*RESTRICTED, *words(command, checkpoints, "--json", "-")])
    assert snapshot(checkpoints) == before and private[0] in (0, 1)
    assert private == verdicts(words(command, checkpoints, "--json", "-", "--in-place", "--jobs", "1"))
    assert snapshot(checkpoints) != before


def test_the_checkpoints_stay_through_kills_at_random_moments(checkpoints):
    """Ten for each trainer, soon after it has begun to save. In turn they hit the command and all its processes."""
    before, chance = snapshot(checkpoints), random.Random(0)
    for number in range(10):
        mark, scratch = uuid.uuid4().hex, Path(tempfile.mkdtemp())  # short enough to hold a loader's sockets
        variables = os.environ | {"TEST_MARK": mark, "TMPDIR": str(scratch)}
        command = subprocess.Popen(words(COMMANDS[1], checkpoints, "--jobs", "1"), env=variables)
        wait_until(lambda: len(list(scratch.glob("*/*/written/*"))) > 4)  # noqa: B023
        time.sleep(chance.uniform(0, 0.4))
        processes = processes_marked(mark) if number % 2 else [command]
        for process in chance.sample(processes, len(processes)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        command.wait()
        wait_until(lambda: not processes_marked(mark))  # noqa: B023
        assert snapshot(checkpoints) == before
        for worker in scratch.iterdir():  # no process was left to do it
            shutil.rmtree(Path("/dev/shm", worker.name), ignore_errors=True)
        shutil.rmtree(scratch)
