"""The limits of the job that compilecheck runs in, and the memory that a trial holds."""

import subprocess
import sys

import psutil
import pytest

from compilecheck import cgroups, machine
from compilecheck.worker import descendants
from compilecheck.worker.process.memory import MemoryWatch

MIB = 1 << 20
JOB = "slurm/job_7"
LAYOUTS = {
    "Slurm, version 2": (
        f"0::/{JOB}/step_0",
        ["/ {}/unified rw shared:4 - cgroup2 cgroup2 rw"],
        {
            f"unified/{JOB}/memory.max": 600 * MIB,
            f"unified/{JOB}/memory.stat": f"anon {90 * MIB}\nfile {400 * MIB}\nshmem {10 * MIB}",
            f"unified/{JOB}/cpu.max": "250000 100000",
            f"unified/{JOB}/step_0/memory.max": "max",
            f"unified/{JOB}/step_0/cpu.max": "max 100000",
            "unified/slurm/job_8/memory.max": MIB,
        },
    ),
    "Slurm, version 1": (
        f"5:memory:/{JOB}/step_0\n3:cpu,cpuacct:/{JOB}\n0::/",
        ["/ {}/memory rw - cgroup cgroup rw,memory", "/ {}/cpu rw - cgroup cgroup rw,cpu,cpuacct"],
        {
            f"memory/{JOB}/memory.limit_in_bytes": 600 * MIB,
            f"memory/{JOB}/memory.stat": f"rss 0\ntotal_rss {100 * MIB}\ntotal_cache {400 * MIB}",
            f"memory/{JOB}/step_0/memory.limit_in_bytes": 9223372036854771712,
            f"cpu/{JOB}/cpu.cfs_quota_us": 300000,
            f"cpu/{JOB}/cpu.cfs_period_us": 100000,
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
        },
    ),
    "a container that sees only its own group": (
        "0::/docker/abc",
        ["/docker/abc {}/unified rw - cgroup2 cgroup2 rw"],
        {"unified/memory.max": 500 * MIB, "unified/cpu.max": "300000 100000"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_jobs_limits_are_found(tmp_path, monkeypatch, layout):
    groups, mounts, files = LAYOUTS[layout]
    mountinfo = "\n".join(f"36 27 0:32 {each.format(tmp_path)}" for each in mounts)
    for name, text in (files | {"cgroup": groups, "mountinfo": mountinfo}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    assert (machine.cores(), machine.memory(), machine.default_jobs()) == (3, 500 * MIB, 1)


def test_without_cgroups_the_machine_is_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    assert machine.cores() == 64 and machine.memory() > 500 * MIB


FORKS = """
import os, sys
data = bytearray(b"x") * (100 << 20)
for _ in range(4):
    if not os.fork():
        if sys.argv[1] == "writes":
            data[::4096] = bytes(len(data) // 4096)
        break
os.write(1, b".")
sys.stdin.read()
"""


@pytest.mark.parametrize(("each_fork", "too_much"), [("reads", False), ("writes", True)])
def test_memory_that_forks_share_counts_once(monkeypatch, each_fork, too_much):
    with subprocess.Popen(
        [sys.executable, "-c", FORKS, each_fork], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        assert parent.stdout.read(5) == b"....."
        family = [psutil.Process(parent.pid), *psutil.Process(parent.pid).children()]
        monkeypatch.setattr(descendants, "descendants", lambda: {each.pid: each.memory_info().rss for each in family})
        watch = MemoryWatch()
        assert [watch.exceeds(300 * MIB), watch.exceeds(300 * MIB), watch.exceeds(50 * MIB)] == [
            too_much,
            too_much,
            True,
        ]
