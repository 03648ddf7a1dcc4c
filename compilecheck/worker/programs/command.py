"""Runs a command line. Its Python processes report to the monitor themselves."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from compilecheck.protocol.outcomes import CommandFailed, Finished, Outcome
from compilecheck.protocol.programs import CommandRun
from compilecheck.worker import channel, descendants
from compilecheck.worker.programs import attaching

_LOOK_SECONDS = 0.5


def run(command: CommandRun, folder: str) -> Outcome:
    if command.folder:
        os.chdir(command.folder)
    if command.first_on_path:
        os.environ["PATH"] = f"{command.first_on_path}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    attaching.survive_a_new_pythonpath(folder)
    try:
        process = subprocess.Popen(command.words)
    except OSError as error:
        channel.doubt(f"{command.words[0]} cannot be started: {error.strerror}")
        return Finished()
    for number in (signal.SIGINT, signal.SIGTERM):  # the command gets them too, and may take its time
        signal.signal(number, signal.SIG_IGN)
    while process.returncode is None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_LOOK_SECONDS)
        if any(map(attaching.escapes, descendants.descendants())):
            channel.doubt(
                "a process imported torch out of our sight, because it was started with -I, -E or -S, or with an "
                "environment of its own; it has to inherit PYTHONPATH and COMPILECHECK_TRIAL"
            )
    if process.returncode:
        return CommandFailed(process.returncode)
    if not attaching.started_python(folder):
        channel.doubt(f"{Path(command.words[0]).name} started no Python process, so there was nothing to check")
    return Finished()
