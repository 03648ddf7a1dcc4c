"""Carries out an assignment. What needs torch is imported late, since some tasks must not pay for it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from compilecheck.protocol.answers import Exited
from compilecheck.protocol.jobs import Assignment, CollectEnv, Describe, Examine, Identify, Job, Plan, RunPlain
from compilecheck.protocol.messages import ProtocolError
from compilecheck.protocol.outcomes import BrokenInstall, Outcome, ScriptError
from compilecheck.protocol.programs import CommandRun
from compilecheck.worker import channel, environment
from compilecheck.worker.hooks import shared_toolchain
from compilecheck.worker.process import seclusion
from compilecheck.worker.programs import attaching, command, scenario
from compilecheck.worker.programs.source import Loader
from compilecheck.worker.view import layout

if TYPE_CHECKING:
    from compilecheck.worker.devices.base import Device


def run(assignment: Assignment, device: "Device | None", folder: str) -> Outcome:
    task = assignment.task
    if task.cwd and os.path.isdir(task.cwd):
        os.chdir(task.cwd)
    layout.make_short_path(folder)
    os.environ["TMPDIR"] = tempfile.tempdir = layout.short_path(folder)
    seclusion.enter(assignment, folder)
    loader = Loader(f"{folder}/target" if assignment.shipped else None)
    if isinstance(task, Job):
        return _run_job(task, assignment, device, loader, folder)
    if isinstance(task, Describe):
        try:
            return scenario.describe(loader, task.source)
        except (Exception, SystemExit) as error:
            return ScriptError(channel.describe(error))
    if isinstance(task, Plan):
        try:
            from compilecheck.worker.samples import planning

            return planning.plan(loader, task)
        except Exception as error:
            return ScriptError(channel.describe(error))
    if isinstance(task, RunPlain):
        return _run_plain(task.text, folder, assignment.toolchain)
    questions: dict[type, Callable[[], Outcome]] = {
        Identify: environment.identify,
        Examine: environment.examine,
        CollectEnv: environment.collect,
    }
    if type(task) not in questions:
        raise ProtocolError(f"this worker cannot do {type(task).__name__}")
    try:
        return questions[type(task)]()
    except Exception as error:
        return BrokenInstall(channel.describe(error))


def _run_job(job: Job, assignment: Assignment, device: "Device | None", loader: Loader, folder: str) -> Outcome:
    if assignment.gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = assignment.gpu
    if assignment.stdin:
        os.dup2(os.open(assignment.stdin, os.O_RDONLY | os.O_NONBLOCK), 0)  # an empty input has no writer to wait for
        os.set_blocking(0, True)
    attaching.offer(assignment, folder)
    if isinstance(job.program, CommandRun):
        return command.run(job.program, folder)
    from compilecheck.worker import trial

    assert device
    return trial.run(job, assignment, device, loader, folder)


def _run_plain(text: str, folder: str, toolchain: str) -> Exited:
    script = Path(folder, "plain", "repro.py")
    script.parent.mkdir()
    script.write_text(text, encoding="utf-8")
    # None of this changes the code. For one compile, building a precompiled header costs more than it saves.
    variables = dict(os.environ)
    if not shared_toolchain.lend_headers(Path(toolchain), Path(folder)):
        variables["TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"] = "0"
    if any(Path(toolchain).glob("isa-*")):
        variables.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
    command = [sys.executable, "-X", "faulthandler", str(script)]
    return Exited(subprocess.run(command, cwd=script.parent, env=variables).returncode)
