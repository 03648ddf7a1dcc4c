"""The kinds of job that a worker accepts. Each ends its process through `channel.finish`."""

import os
import subprocess
import sys
from pathlib import Path

from compilecheck.worker import channel
from compilecheck.worker.channel import Job


def run(job: Job, folder: str) -> None:
    _unpack(job, folder)
    if job["task"] == "trial":
        from compilecheck.worker import trial

        trial.run(job, folder)
    elif job["task"] == "describe":
        from compilecheck.worker import program

        try:
            found = program.describe_scenarios(job)
        except (Exception, SystemExit) as error:
            channel.finish("script_error", traceback=channel.describe(error))
        channel.finish("finished", result=found)
    elif job["task"] == "plain":
        _run_plain(job, folder)
    else:
        from compilecheck.worker import environment

        tasks = {"identify": environment.identify, "examine": environment.examine, "collect_env": environment.collect}
        try:
            result = tasks[job["task"]]()
        except Exception as error:
            channel.finish("broken_install", traceback=channel.describe(error))
        channel.finish("finished", result=result)


def _unpack(job: Job, folder: str) -> None:
    """On a machine that lacks the target's folder, recreate it from the shipped files."""
    if os.path.isdir(job.get("cwd", "")):
        os.chdir(job["cwd"])
    if job.get("shipped"):
        for name, text in job["neighbours"].items():
            path = Path(folder, "target", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        job["home"] = os.path.dirname(job["path"])
        job["path"] = f"{folder}/target/{os.path.basename(job['path'])}"


def _run_plain(job: Job, folder: str) -> None:
    """`python script.py`, with nothing of ours in the process."""
    script = Path(folder, "repro.py")
    script.write_text(job["source"], encoding="utf-8")
    # For one compile, a precompiled header costs more than it saves. Neither setting changes the code.
    variables = os.environ | {"TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0"}
    if any(Path(job["toolchain"]).glob("isa-*")):
        variables.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
    done = subprocess.run([sys.executable, "-X", "faulthandler", str(script)], cwd=folder, env=variables)
    channel.finish("finished", result=done.returncode)
