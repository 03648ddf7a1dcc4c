"""Nothing is lost, and nothing is left running."""

import json
import os
import random
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pytest
from support import processes_marked, wait_until

SCRIPT = """
import subprocess, time, torch
n = 1
subprocess.Popen(["sleep", "999"], start_new_session=True)
torch.compile(torch.sin, backend="eager")(torch.ones(n))
time.sleep(0.3)
"""
LOG = Path("out.trials.jsonl")


def sweep_words(points):
    return ["sweep", "slow.py", "-p", "n=" + ",".join(map(str, range(1, points + 1))), "--json", "out.json", "--resume"]


def logged():
    rows = LOG.read_text().splitlines()[1:] if LOG.exists() else []
    return [json.loads(row)["trial"] for row in rows if row.endswith("}}")]


def interrupt(words, when, how):
    mark = uuid.uuid4().hex
    command = subprocess.Popen(
        [sys.executable, "-m", "compilecheck", *words],
        env=os.environ | {"TEST_MARK": mark, "TMPDIR": os.getcwd()},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(when)
    command.send_signal(how)
    command.wait()
    wait_until(lambda: not processes_marked(mark))
    return command.returncode


def test_ctrl_c_and_kill_then_resume(cli):
    Path("slow.py").write_text(SCRIPT)
    assert interrupt(sweep_words(12), lambda: len(logged()) >= 2, signal.SIGINT) == 130
    first = json.loads(Path("out.json").read_text())
    assert first["interrupted"] and not first["complete"] and len(first["trials"]) == len(logged()) < 12

    interrupt(
        sweep_words(12), lambda: sum(not each["resumed"] for each in logged()) > len(first["trials"]), signal.SIGKILL
    )
    assert not list(Path().glob("compilecheck-*")) and not list(Path().glob("torchinductor*"))
    finished = {each["params"]["n"] for each in logged()}
    with LOG.open("a") as log:
        log.write('{"key": "cut sho')
    killed = cli("report", LOG)
    assert killed.code == 3 and "Incomplete" in killed.text and f"{len(finished)} pass" in killed.text

    assert cli(*sweep_words(12)).code == cli("report", LOG).code == 0
    trials = json.loads(Path("out.json").read_text())["trials"]
    assert len(trials) == 12 and {each["params"]["n"] for each in trials if each["resumed"]} == finished


def test_a_full_disk_stops_the_run_with_a_message(cli):
    LOG.symlink_to("/dev/full")
    run = cli("sweep", "-p", "n=1,2,3", "--json", "out.json", "--resume", "--", "true", "{n}")
    assert run.code == 3 and "No space left on device. Make room, then add --resume" in run.text


def test_a_killed_warm_parent_is_replaced_and_a_closed_pipe_loses_nothing():
    Path("slow.py").write_text(SCRIPT)
    command = subprocess.Popen(
        [sys.executable, "-m", "compilecheck", *sweep_words(8), "--jobs", "2"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    command.stdout.readline()
    command.stdout.close()  # as `head -1` does
    wait_until(lambda: len(logged()) >= 2)
    (keeper,) = psutil.Process(command.pid).children()
    min(keeper.children(), key=psutil.Process.create_time).kill()
    assert command.wait() == 0
    report = json.loads(Path("out.json").read_text())
    assert report["complete"] and [trial["status"] for trial in report["trials"]] == ["pass"] * 8


@pytest.mark.long
def test_a_damaged_cache_heals(cli, tmp_path):
    Path("sine.py").write_text("import torch\ntorch.compile(lambda x: x.sin() + 1)(torch.ones(64))")
    cache = {"COMPILECHECK_CACHE": str(tmp_path / "cache")}
    assert cli("check", "sine.py", **cache).code == 0
    (header,) = Path("cache/toolchains").rglob("*.[gp]ch")
    whole = header.stat().st_size
    for file in (header, *Path("cache/bytecode").rglob("torch/_inductor/ir.*.pyc")):
        os.truncate(file, file.stat().st_size // 2)
    assert cli("check", "sine.py", **cache).code == 0 and header.stat().st_size > 0.9 * whole


def some_time_after(points, seconds):
    reached = []

    def due():
        if not reached and len({each["params"]["n"] for each in logged()}) >= points:
            reached.append(time.monotonic())
        return reached and time.monotonic() > reached[0] + seconds

    return due


@pytest.mark.long
def test_twenty_kills_at_random_moments(cli):
    Path("slow.py").write_text(SCRIPT)
    chance, finished = random.Random(0), set()
    for number in range(20):
        # In turn while it starts, and once trials flow, however slow the machine is.
        when = some_time_after(len(finished) + number % 2, chance.uniform(0, 2 if number % 2 else 8))
        interrupt(sweep_words(200), when, signal.SIGKILL)
        assert finished <= (finished := {each["params"]["n"] for each in logged()})
    assert finished and cli(*sweep_words(200)).code == 0
    assert {
        each["params"]["n"] for each in json.loads(Path("out.json").read_text())["trials"] if each["resumed"]
    } == finished
    assert sorted(each["params"]["n"] for each in logged() if not each["resumed"]) == list(range(1, 201))
