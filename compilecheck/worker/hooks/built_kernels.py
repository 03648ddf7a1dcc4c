"""Lets the trials of one run share what the C++ compiler made of the very same source and command.

Each trial still generates its own code, so nothing that torch decides is reused. A rerun, and most variations of a
trial, then need no C++ compile.
"""

import contextlib
import hashlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from compilecheck.worker.hooks import defined_kernels
from compilecheck.worker.patches import Patches

_MOST_KEPT = 1000


def install(patches: Patches, folder: Path, builders: int) -> None:
    """With `builders`, that many kernels are built at once, while Inductor generates the next ones."""
    from torch._inductor import cpp_builder

    if build := getattr(cpp_builder, "_run_compile_cmd", None):
        kernels = Kernels(folder, build, builders)
        patches.set(cpp_builder, "_run_compile_cmd", kernels.build)
        if builders:
            defined_kernels.install(patches, kernels.start)


class Kernels:
    def __init__(self, folder: Path, build: Callable[[str, str], None], builders: int) -> None:
        self._folder, self._build, self._builders = folder, build, builders
        self._forget_threads()
        os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        self._pool = ThreadPoolExecutor(self._builders or 1)
        self._started: dict[Path, Future[None]] = {}

    def start(self, cmd_line: str) -> None:
        """Builds ahead of need. If that fails, `build` tries again, so that Inductor meets the error as usual."""
        words = shlex.split(cmd_line)
        if (files := self._files(words)) and files[1] not in self._started and not files[1].exists():
            with contextlib.suppress(RuntimeError):  # pools take no work once the program's main thread has ended
                self._started[files[1]] = self._pool.submit(self._build_apart, words, *files)

    def _build_apart(self, words: list[str], library: str, kept: Path) -> None:
        with tempfile.TemporaryDirectory(dir=self._folder) as apart:  # Inductor would load a half-written library
            own = os.path.join(apart, os.path.basename(library))
            self._build(shlex.join(own if word == library else word for word in words), apart)
            _keep(own, kept)

    def build(self, cmd_line: str, cwd: str) -> None:
        if not (files := self._files(shlex.split(cmd_line))):
            return self._build(cmd_line, cwd)
        library, kept = files
        if kept in self._started:
            wait([self._started.pop(kept)])
        try:
            shutil.copy(kept, library)
        except OSError:
            self._build(cmd_line, cwd)
            with contextlib.suppress(OSError):
                _keep(library, kept)
        return None

    def _files(self, words: list[str]) -> tuple[str, Path] | None:
        """For a command that builds one kernel: the library that it writes, and where that is shared."""
        own = [word for word in words if word.endswith((".main.cpp", ".main.so"))]
        if sorted(Path(word).suffix for word in own) != [".cpp", ".so"]:
            return None
        source, library = sorted(own, key=lambda word: word.endswith(".so"))
        key = hashlib.sha256(Path(source).read_bytes() + shlex.join(word for word in words if word not in own).encode())
        return library, self._folder / key.hexdigest()


def _keep(library: str, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as partial:  # a trial may be killed at any moment
        Path(shutil.copy(library, partial)).replace(path)
    kept = [each for each in path.parent.iterdir() if each.is_file()]
    if len(kept) > _MOST_KEPT:
        for old in sorted(kept, key=lambda each: each.stat().st_mtime)[: _MOST_KEPT // 2]:
            old.unlink(missing_ok=True)
