"""The variables that make each Python under a trial attach itself, with nothing installed beside it."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from compilecheck.protocol import messages
from compilecheck.protocol.jobs import Assignment, Job
from compilecheck.worker.channel import ASSIGNMENT_FILE

ON_PATH = str(Path(__file__).parents[1] / "attach" / "on_path")
_STARTERS = ("python", "python3", f"python3.{sys.version_info.minor}", "torchrun", "accelerate", "deepspeed", "pytest")
# It looks for the real program only when it is run, since `conda activate` changes the PATH behind it.
# It leaves the PATH meanwhile, or a wrapper that does the same, such as pyenv's, would start it again.
_SHIM = """#!/bin/sh
export COMPILECHECK_SHIMS={shims}
export PYTHONPATH={on_path}"${{PYTHONPATH:+:$PYTHONPATH}}"
PATH=$(
    set -f; IFS=:; separator=
    for entry in $PATH; do
        [ "$entry" -ef "$COMPILECHECK_SHIMS" ] || {{ printf %s "$separator$entry"; separator=:; }}
    done
)
exec {name} "$@"
"""


def offer(assignment: Assignment, folder: str) -> None:
    Path(folder, ASSIGNMENT_FILE).write_bytes(messages.encode(assignment))
    if isinstance(assignment.task, Job) and assignment.task.redirects_cuda and not assignment.task.device.emulated:
        Path(folder, "redirects-cuda").touch()
    os.environ["COMPILECHECK_TRIAL"] = folder
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [ON_PATH, os.environ.get("PYTHONPATH")]))


def survive_a_new_pythonpath(folder: str) -> None:
    """Shell scripts often say `PYTHONPATH=. python ...`. Small scripts early on the PATH put our folder back."""
    shims = Path(folder, "bin")
    shims.mkdir()
    for name in _STARTERS:
        if shutil.which(name):
            script = _SHIM.format(shims=shlex.quote(str(shims)), on_path=shlex.quote(ON_PATH), name=name)
            (shims / name).write_text(script)
            (shims / name).chmod(0o755)
    os.environ["PATH"] = f"{shims}{os.pathsep}{os.environ.get('PATH', os.defpath)}"


def started_python(folder: str) -> bool:
    return Path(folder, "python-started").exists()


def escapes(pid: int) -> bool:
    """Whether a process has loaded torch although it cannot have read our variables."""
    process = Path(f"/proc/{pid}")
    try:
        variables, words = ((process / name).read_bytes() for name in ("environ", "cmdline"))
        flags = b"".join(_leading_flags(words.split(b"\0")[1:]))
        attached = ON_PATH.encode() in variables and b"COMPILECHECK_TRIAL=" in variables
        # A process that sets its title overwrites what it was started with.
        renamed = b"=" not in variables and bool(variables)
        is_python = "python" in (process / "exe").readlink().name  # a linker maps torch's libraries too
        if renamed or not is_python or (attached and not set(flags) & set(b"IES")):
            return False
        return b"libtorch_python" in (process / "maps").read_bytes()
    except OSError:
        return False


def _leading_flags(words: list[bytes]) -> list[bytes]:
    """The interpreter's own one-letter options."""
    first_other = next((n for n, word in enumerate(words) if not word.startswith(b"-")), len(words))
    return [word for word in words[:first_other] if word[1:2] not in b"-WXcm"]
