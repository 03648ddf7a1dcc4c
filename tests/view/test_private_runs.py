"""No command leaves a trace in the user's files. The programs import no torch, which keeps these tests quick."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from support import Printed, processes_marked, wait_until
from trees import MACHINES, RESTRICTED, make, snapshot

ROTATES = """
import os, pathlib, sys
for folder in map(pathlib.Path, sys.argv[2:]):
    (folder / f"step_9{sys.argv[1]}").write_text("new")
    sorted(folder.iterdir())[0].unlink()
os.rename("ckpt/latest", "ckpt/previous")
print("saw", sorted(os.listdir(sys.argv[2])), os.listdir("ckpt"))
"""
UNWINDS = """
import atexit, os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(log.write("terminated ")))
log = open("out/log", "w")
atexit.register(log.write, "handler")
try:
    open("out/started", "w").close()
    time.sleep(200)
except KeyboardInterrupt:
    time.sleep(0.5)
    log.write("interrupted ")
"""


@pytest.fixture(params=MACHINES.values(), ids=MACHINES)
def machine(request):
    return request.param


@pytest.fixture(autouse=True)
def in_a_project(empty_folder, monkeypatch, tmp_path):
    os.makedirs("user/project")
    monkeypatch.chdir("user/project")
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    for name in ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "WANDB_MODE"):
        monkeypatch.delenv(name, raising=False)


def words_for(action, *words):
    return [sys.executable, "-m", "compilecheck", action, "--json", "../../report.json", "--show-output", *words]


def run(machine, *words, **variables):
    command = [*machine, *words_for(*words)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, timeout=200)
    return Printed(done.returncode, done.stdout, done.stderr)


@pytest.mark.parametrize(("action", "values"), [("check", "1"), ("sweep", "1,2,3")])
def test_checkpoints_survive_wherever_they_lie(machine, action, values):
    make({f"../{folder}/step_{n}": "real" for folder in ("outside", "linked") for n in (1, 2)})
    make({"train.py": ROTATES, "ckpt/latest/model": "real"})
    os.symlink("../linked", "link")
    before = snapshot("..")
    program = ["python", "train.py", "{n}", os.path.abspath("../outside"), "link"]
    ran = run(machine, action, "-p", f"n={values}", "--jobs", "2", "--", *program)
    assert snapshot("..") == before
    assert all(f"saw ['step_2', 'step_9{n}'] ['previous']" in ran.err for n in values.split(","))


def test_writable_folders_and_download_caches_are_real_and_trackers_are_off(machine):
    script = """
        for folder in out $XDG_CACHE_HOME/huggingface/hub/model $XDG_CACHE_HOME/torch/hub $XDG_CACHE_HOME/other private
        do mkdir -p $folder; echo $WANDB_MODE $NEPTUNE_MODE > $folder/file; done
    """
    run(machine, "check", "--writable", "out", "--", "sh", "-c", script, NEPTUNE_MODE="async")
    assert sorted(str(path.parent) for path in Path("../..").rglob("file")) == [
        "../../caches/huggingface/hub/model",
        "../../caches/torch/hub",
        "../../user/project/out",
    ]
    assert Path("out/file").read_text() == "disabled async\n"


def test_a_download_cache_that_holds_the_project_is_private():
    run([], "check", "--", "touch", "file", HF_HUB_CACHE="..")
    assert not os.listdir()


def test_a_refused_write_is_our_limit_and_not_the_programs_fault():
    os.mkfifo("orders")
    ran = run([], "check", "--", "python", "-c", "open('orders', 'r+b', 0)")
    assert ran.code == 3 and "inconclusive" in ran.text and "invalid" not in ran.text
    (trial,) = json.loads(Path("../../report.json").read_text())["trials"]
    assert f"{Path.cwd()}/orders" in trial["reason"] and f"--writable {Path.cwd()}" in trial["reason"]


def test_without_a_private_view_the_program_runs_only_in_place():
    machine, program = [*RESTRICTED, "--no-ptrace"], ["--", "sh", "-c", "echo ${WANDB_MODE:-on} > ran"]
    refused = run(machine, "check", *program)
    assert refused.code == 3 and "add --in-place" in refused.text and not os.listdir()
    make({"scenario_x.py": "from compilecheck import scenario\nopen('ran', 'w')\n@scenario\ndef x(): ..."})
    assert "add --in-place" in run(machine, "check", "scenario_x.py").text and not Path("ran").exists()
    run(machine, "check", "--in-place", *program)
    assert Path("ran").read_text() == "on\n"


@pytest.mark.long
def test_without_a_private_view_a_built_in_scenario_runs():
    assert run([*RESTRICTED, "--no-ptrace"], "check", "byte_min", "-p", "length=4").code == 0


SRUN = """
import json, os, socket, sys
link = socket.socket(socket.AF_UNIX)
link.connect("../../daemon")
link.sendall(json.dumps([sys.argv[1:], dict(os.environ)]).encode() + b"\\n")
code, printed = json.loads(link.makefile().read())
print(printed)
sys.exit(code)
"""
DAEMON = """
import json, socket, subprocess, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind("../../daemon")
listener.listen()
print(flush=True)
link = listener.accept()[0]
words, variables = json.loads(link.makefile().readline())
done = subprocess.run(words, env=variables | json.loads(sys.argv[1]), capture_output=True, text=True)
link.sendall(json.dumps([done.returncode, done.stdout + done.stderr]).encode())
"""


@contextlib.contextmanager
def daemon(machine, changes):
    """It starts one task for srun.py, with the caller's variables and nothing else of the caller's."""
    make({"srun.py": SRUN, "ckpt": "real"})
    command = [*machine, sys.executable, "-c", DAEMON, json.dumps(changes)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            before = snapshot()
            yield
        finally:
            process.kill()
    assert snapshot() == before


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        ("sh -c 'mv first second; rm ckpt'", {}),
        ("""python -c 'import os; os.rename("first", "second"); os.unlink("ckpt")'""", {"LD_PRELOAD": ""}),
    ],
    ids=["shell", "python, with no compiler for the library"],
)
def test_a_task_that_a_daemon_starts_shares_the_view(machine, task, changes):
    with daemon(machine, changes):
        ran = run(machine, "check", "--", "sh", "-c", f"touch first; python srun.py {task}; echo saw *")
    assert "saw second srun.py" in ran.err


def test_a_task_on_another_machine_is_stopped():
    with daemon([], {"COMPILECHECK_VIEW": os.path.abspath("not/on/this/machine")}):
        ran = run([], "check", "--", "python", "srun.py", "rm", "ckpt")
    assert ran.code == 3 and "srun compilecheck" in ran.text


def signalled(machine, number, *words):
    mark = uuid.uuid4().hex
    command = subprocess.Popen(
        [*machine, *words_for("check", *words)],
        env=os.environ | {"TEST_MARK": mark},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: Path("out/started").exists() or command.poll() is not None)
    command.send_signal(number)
    command.wait(100)
    wait_until(lambda: not processes_marked(mark))
    return command.returncode


@pytest.mark.parametrize(("number", "said"), [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "terminated")])
def test_a_program_that_writes_for_real_hears_our_signal_and_unwinds(machine, number, said):
    make({"train.py": UNWINDS, "out/log": ""})
    assert signalled(machine, number, "--in-place", "--", "python", "train.py") == 130
    assert Path("out/log").read_text() == f"{said} handler"


LAUNCHER = """
import signal, subprocess, sys, time
rank = subprocess.Popen([sys.executable, "train.py"], start_new_session=True)
signal.signal(signal.SIGINT, lambda number, _: time.sleep(0.2) or rank.send_signal(number))
rank.wait()
"""


def test_a_rank_is_interrupted_once_by_its_launcher():
    make({"train.py": UNWINDS, "out/log": ""})
    assert signalled([], signal.SIGINT, "--writable", "out", "--", "python", "-c", LAUNCHER) == 130
    assert Path("out/log").read_text() == "interrupted handler"


def test_a_kill_leaves_nothing(machine, monkeypatch):
    make({"../ckpt/model": "real", "../../tmp/other": ""})
    monkeypatch.setenv("TMPDIR", os.path.abspath("../../tmp"))
    before = snapshot("../ckpt")
    script = "while :; do rm -r ../ckpt; mkdir ../ckpt; echo x > ../ckpt/model; echo $TMPDIR > out/started; done"
    signalled(machine, signal.SIGKILL, "--writable", "out", "--", "sh", "-c", script)
    assert snapshot("../ckpt") == before and os.listdir("../../tmp") == ["other"]


@pytest.mark.parametrize("options", [[], ["--in-place"]])
def test_sockets_fit_below_a_long_temporary_folder(options):
    """The workers of a DataLoader hand over their tensors through such a socket."""
    os.mkdir(long := os.path.abspath("../" + "long" * 20))
    code = (
        "import os, tempfile; from multiprocessing.connection import Client, Listener; "
        "listener = Listener(); Client(listener.address); print('reached', os.path.realpath(tempfile.gettempdir()))"
    )
    ran = run([], "check", *options, "--", "python", "-c", code, TMPDIR=long)
    assert f"reached {long}/" in ran.err
    assert os.listdir(long) == []
