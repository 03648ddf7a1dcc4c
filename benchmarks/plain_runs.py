"""Runs a script under plain Python, in a fork of a process that has imported torch. Importing this takes seconds."""

import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import torch._inductor.compile_fx  # noqa: F401
from torch._inductor import cpu_vec_isa

cpu_vec_isa.pick_vec_isa()  # it starts several interpreters, and each fork would do so again


def run(script: Path, folder: Path, variables: dict[str, str]) -> None:
    """The script gets an empty working folder, and what it prints goes to `folder`/output."""
    os.setsid()
    os.environ.update(variables)
    output = os.open(folder / "output", os.O_WRONLY | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(output, stream)
    os.chdir(tempfile.mkdtemp(dir=folder))
    sys.argv = [shutil.copy(script, script.name)]
    runpy.run_path(script.name, run_name="__main__")
