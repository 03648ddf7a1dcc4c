"""Brings a task into the view that has only the trial's variables, because a daemon started it, as srun's does.

Any dynamically linked program is reached through a small library in LD_PRELOAD. Python is also reached through
`sitecustomize`, which needs no C compiler.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from compilecheck.worker.view import entering

VIEW, JOIN = "COMPILECHECK_VIEW", "COMPILECHECK_JOIN"
STOPPED = "compilecheck stopped a task whose writes it could not keep private"  # join.c says it too
ADVICE = (
    f"{STOPPED}, as happens on another machine. Run compilecheck on the tasks' own machine, as in "
    "`srun compilecheck ...`, or add --in-place to let them write for real"
)
_SEPARATORS = set(" :")  # in LD_PRELOAD
_HERE = Path(__file__).parent


def variables(trial: str, toolchain: Path) -> dict[str, str]:
    found = {VIEW: trial, JOIN: str(_HERE / "join.py"), "COMPILECHECK_PYTHON": sys.executable}
    library = _library(toolchain, trial)
    if library and _SEPARATORS & set(library):
        library = shutil.copy(library, trial)
    if library and not _SEPARATORS & set(library):
        found["LD_PRELOAD"] = ":".join(filter(None, [os.environ.get("LD_PRELOAD"), library]))
    return found


def _library(toolchain: Path, trial: str) -> str | None:
    """It lies in the cache, which the other machines of a cluster usually see. Its name shows whether it is whole."""
    folder = toolchain / f"join-{os.uname().machine}-{_digest(_HERE / 'join.c')}"
    for library in folder.glob("*.so"):
        if library.stem == _digest(library):
            return str(library)
    if not (compiler := shutil.which("cc") or shutil.which(os.environ.get("CXX", "g++"))):
        return None
    built = Path(trial, "join.so")
    command = [compiler, "-shared", "-fPIC", "-o", str(built), "-x", "c", str(_HERE / "join.c")]
    if subprocess.run(command, capture_output=True).returncode:
        return None
    folder.mkdir(parents=True, exist_ok=True)
    draft = shutil.copy(built, folder / os.path.basename(trial))  # other trials may be here too
    return str(Path(draft).replace(folder / f"{_digest(built)}.so"))


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16]


def join_or_exit() -> None:
    try:
        entering.join(os.environ[VIEW])
    except OSError as error:
        print(f"{STOPPED}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
