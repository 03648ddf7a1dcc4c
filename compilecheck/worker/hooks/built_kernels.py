"""Lets the trials of one run share what the C++ compiler made of the very same source and command.

Each trial still generates its own code, so nothing that torch decides is reused. A rerun, and most variations of a
trial, then need no C++ compile.
"""

import contextlib
import functools
import hashlib
import shlex
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from compilecheck.worker.patches import Patches

_MOST_KEPT = 1000


def install(patches: Patches, folder: Path) -> None:
    from torch._inductor import cpp_builder

    if build := getattr(cpp_builder, "_run_compile_cmd", None):  # without it, every trial builds its own
        patches.set(cpp_builder, "_run_compile_cmd", functools.partial(_build, folder, build))


def _build(folder: Path, build: Callable[[str, str], None], cmd_line: str, cwd: str) -> None:
    words = shlex.split(cmd_line)
    own = [word for word in words if word.endswith((".main.cpp", ".main.so"))]
    if sorted(Path(word).suffix for word in own) != [".cpp", ".so"]:  # it builds something else than one kernel
        build(cmd_line, cwd)
        return
    source, library = sorted(own, key=lambda word: word.endswith(".so"))
    key = hashlib.sha256(Path(source).read_bytes() + shlex.join(word for word in words if word not in own).encode())
    kept = folder / key.hexdigest()
    try:
        shutil.copy(kept, library)
    except OSError:
        build(cmd_line, cwd)
        with contextlib.suppress(OSError):
            _keep(library, kept)


def _keep(library: str, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as partial:  # a trial may be killed at any moment
        Path(shutil.copy(library, partial)).replace(path)
    kept = [each for each in path.parent.iterdir() if each.is_file()]
    if len(kept) > _MOST_KEPT:
        for old in sorted(kept, key=lambda each: each.stat().st_mtime)[: _MOST_KEPT // 2]:
            old.unlink(missing_ok=True)
