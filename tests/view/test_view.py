"""The private view by itself. The oracle is the kernel: a program must print what it prints without the view."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import uuid
from pathlib import Path

import pytest
from shuffle_files import populate
from trees import HERE, MACHINES, RESTRICTED, make, snapshot

from compilecheck.worker.view import kernel

FILES = {"ckpt/latest/model": "weights", "ckpt/old": "old", "log": "one\n", "keep/a": "a"}


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def python(text):
    return [sys.executable, "-B", "-c", "import os\n" + textwrap.dedent(text)]


def viewed(command, *options, machine=(), **more):
    return output_of(*machine, sys.executable, HERE / "launch.py", *options, "--", *command, **more)


def assert_as_plain(command, machine=()):
    """Without Landlock, which would hide a write that the view has missed."""
    shutil.copytree("work", "plain", symlinks=True)
    os.mkdir("tmp")
    before = snapshot("work")
    seen = viewed(command, "--no-landlock", machine=machine, cwd="work")
    assert snapshot("work") == before
    plain = output_of(*machine, *command, cwd="plain", env=os.environ | {"TMPDIR": os.path.abspath("tmp")})
    assert seen.splitlines() == plain.splitlines() != []


@pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
def test_random_changes_look_as_they_really_would(machine):
    for seed in range(60):
        populate(Path("work", str(seed), "root"))
    assert_as_plain([sys.executable, HERE / "shuffle_files.py", "60"], machine)


SHELL = """
set -e
mv ckpt/latest ckpt/previous; mkdir -p ckpt/latest/deep/er; echo new > ckpt/latest/deep/er/model
cp -a ckpt copy; cp -al keep linked; echo more >> linked/a; sed -i s/one/two/ log; touch -d 2001-01-01 ckpt/old ckpt
tar cf all.tar ckpt; mkdir out; tar xf all.tar -C out; chmod -R go-rx out
(cd ckpt/previous; cat model ../../log; basename "$(/bin/pwd)"; ls ..)
printf '#!/bin/sh -e\\necho "$0" "$@"; cat "$(dirname "$0")/old"\\n' > ckpt/run; chmod +x ckpt/run; ckpt/run 1 2
cp /bin/echo tool; ./tool made here
mkfifo pipe; echo through > pipe & cat pipe; wait
find . -printf '%p %y %m\\n' | sort; cat keep/a; date -r ckpt/old +%Y
rm -r ckpt copy out; ls -A
"""
CPP = """
#include <filesystem>
#include <fstream>
#include <iostream>
int main() {
    std::ofstream("log", std::ios::app) << "two";
    std::filesystem::rename("ckpt", "moved");
    std::cout << std::ifstream("log").rdbuf() << std::filesystem::remove_all("moved");
}
"""
PROGRAMS = {
    "shell": ["bash", "-c", SHELL],
    "a static C++ program, built in the view": [
        "sh",
        "-c",
        f"echo '{CPP}' > a.cpp; g++ -std=c++17 -static a.cpp && ./a.out",
    ],
    "system calls that bypass libc": python(f"""
        import ctypes
        call = ctypes.CDLL(None).syscall
        print(call({kernel.NUMBERS["renameat2"]}, -100, b"log", -100, b"ckpt", 2), open("ckpt").read())
        print(call({kernel.NUMBERS["unlinkat"]}, -100, b"log/old", 0), os.listdir("log"))
    """),
    "threads and processes that were waiting before the first write": python("""
        import subprocess, threading, time
        child = subprocess.Popen(["sh", "-c", "read line; cat log"], stdin=subprocess.PIPE)
        written = threading.Event()
        thread = threading.Thread(target=lambda: written.wait(60) and print(open("log").read(), flush=True))
        thread.start()
        time.sleep(0.2)
        open("log", "w").write("changed")
        child.communicate(b"\\n")
        written.set()
    """),
    "a reader of a file that is replaced again and again": python("""
        import threading
        def replace():
            for number in range(300):
                open("draft", "w").write("whole")
                os.replace("draft", "log")
        (thread := threading.Thread(target=replace)).start()
        while thread.is_alive():
            assert open("log").read() in ("one\\n", "whole")
        print("whole")
    """),
    "one winner of a lock file": python("""
        from concurrent.futures import ThreadPoolExecutor
        def take(number):
            try:
                return bool(open(f"lock{number // 4}", "x"))
            except FileExistsError:
                return False
        print(sum(ThreadPoolExecutor(4).map(take, range(200))))
    """),
    "a long listing that changes while it is read": python("""
        for number in range(1500):
            open(f"keep/{number:040}", "w").close()
        print(len([open(each.path, "a").close() for each in os.scandir("keep")]))
        print(len([os.unlink(each.path) for each in os.scandir("keep")]), os.listdir("keep"))
    """),
    "a module that it has just written": python("""
        import importlib.util, time
        print(importlib.util.find_spec("made"))
        time.sleep(0.05)
        open("made.py", "w").write("print('imported')")
        import made
    """),
    "sqlite, a mapping and a file with no name": python("""
        import mmap, sqlite3, tempfile
        with sqlite3.connect("runs.db") as runs:
            runs.executescript("pragma journal_mode=wal; create table t(x); insert into t values (7)")
        with open("log", "r+b") as log:
            mmap.mmap(log.fileno(), 0)[:3] = b"ONE"
        print(sqlite3.connect("runs.db").execute("select x from t").fetchall(), open("log").read())
        print(tempfile.TemporaryFile(dir=".").write(b"x"), open("/dev/null", "w").write("x"))
    """),
    "sockets and shared memory": python("""
        from multiprocessing import connection, get_context, shared_memory
        listener = connection.Listener("ckpt/socket")
        connection.Client("ckpt/socket").send("sent")
        print(listener.accept().recv())
        listener.close()
        memory = shared_memory.SharedMemory(create=True, size=8)
        with get_context("spawn").Pool(1) as pool:
            print(pool.apply(os.path.getsize, [f"/dev/shm/{memory.name}"]), sorted(os.listdir("ckpt")))
        memory.unlink()
    """),
    "signals": python("""
        import signal, subprocess
        open("log", "w")
        child = subprocess.Popen(["sleep", "60"])
        child.send_signal(signal.SIGSTOP)
        print(os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1]))
        child.send_signal(signal.SIGCONT)
        child.terminate()
        print(child.wait())
    """),
}


@pytest.mark.parametrize("command", PROGRAMS.values(), ids=PROGRAMS)
def test_a_program_behaves_as_it_would_by_itself(command):
    make({f"work/{name}": text for name, text in FILES.items()})
    assert_as_plain(command, RESTRICTED)


def test_permissions_hold_and_a_groups_folder_can_be_written():
    make({"work/locked/a": "a", "work/read-only": "r", "work/group/results": "theirs"})
    for name, mode in {"locked": 0o555, "read-only": 0o444, "group": 0o2775, "group/results": 0o664}.items():
        if os.geteuid() == 0 and name.startswith("group"):
            os.chown(f"work/{name}", 1234, 0)
        os.chmod(f"work/{name}", mode)
    script = """
        for write in 'touch locked/b' 'rm -f locked/a' 'echo x > read-only' 'echo x >> group/results' \\
            'mkdir group/me' 'chmod u+w locked read-only' 'rm locked/a' 'echo x > read-only'
        do (eval "$write") 2>/dev/null; echo "$write: $?"; done; cat group/results read-only
    """
    assert_as_plain(["sh", "-c", script], RESTRICTED)


def test_nothing_is_left_in_shared_memory():
    name = f"/dev/shm/{uuid.uuid4().hex}"
    assert viewed(["sh", "-c", f"echo x > {name}; cat {name}"]) == "x\n" and not os.path.exists(name)


def test_data_that_is_only_read_or_moved_is_not_copied():
    make({"data/big": "x" * 100_000})
    script = "cat data/big >/dev/null; mv data moved; mv moved/big moved/large; find $TMPDIR/written -type f | wc -l"
    assert viewed(["sh", "-c", script]) == "0\n"


def test_a_copy_that_would_fill_the_disk_is_refused():
    make({"tokens": ""})
    os.truncate("tokens", shutil.disk_usage(tempfile.gettempdir()).free)
    try:
        assert "half of the free space" in viewed(["sh", "-c", "(exec 3<>tokens); true"])
    finally:
        os.unlink("tokens")


def test_a_real_folder_takes_writes_but_its_links_lead_nowhere_real():
    make({"out/old": "old", "elsewhere/kept": "kept"})
    os.symlink("../elsewhere", "out/link")
    before = snapshot("elsewhere")
    script = "echo x > out/link/kept; rm -r out; mkdir out; echo new > draft; mv draft elsewhere out/; ls"
    assert viewed(["sh", "-c", script], "out") == "out\n"
    assert {str(path): path.read_text() for path in Path("out").rglob("*") if path.is_file()} == {
        "out/draft": "new\n",
        "out/elsewhere/kept": "x\n",
    }
    assert snapshot("elsewhere") == before


def test_a_file_is_not_moved_from_a_real_folder_to_where_it_would_be_lost():
    make({"out/best": "weights"})
    said = viewed(["sh", "-c", "mv out/best archived || true"], "out")
    assert f"refused a write to {Path.cwd()}/archived" in said and f"--writable {Path.cwd()}" in said
    assert Path("out/best").read_text() == "weights"


def test_the_kernel_refuses_what_the_tracer_misses():
    try:
        has_landlock = kernel.system_call("landlock_create_ruleset", 0, 0, 1) >= 2
    except OSError:
        has_landlock = False
    make({"ckpt": "real"})
    said = viewed(["sh", "-c", "echo x > ckpt; rm ckpt; true"], "--blind-tracer")
    assert Path("ckpt").exists() == (f"refused a write to {Path.cwd()}/ckpt" in said) == has_landlock
    assert not has_landlock or Path("ckpt").read_text() == "real"


def test_the_program_dies_with_its_tracer():
    make({"ckpt": "real"})
    script = "kill -9 $(awk '/TracerPid/ {print $2}' /proc/$$/status); rm ckpt; sleep 60"
    done = subprocess.run([sys.executable, HERE / "launch.py", "--no-landlock", "--", "sh", "-c", script], timeout=50)
    assert done.returncode != 0 and Path("ckpt").read_text() == "real"
