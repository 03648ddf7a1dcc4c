"""Shares between trials and runs what no target can influence, in a folder for each torch build.

That is which vector instructions the C++ compiler supports, Inductor's precompiled header, and Triton's C
launchers. A file that has changed since it was built is built again: damage here would pass for a compiler bug.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from compilecheck.worker.patches import Patches


def install(patches: Patches, toolchain: Path) -> None:
    toolchain.mkdir(parents=True, exist_ok=True)
    _share_isa_checks(patches, toolchain)
    _share_launchers(patches, toolchain)
    if _is_intact(toolchain / "headers"):
        _keep_headers_in(patches, toolchain / "headers")


@contextlib.contextmanager
def building_headers(patches: Patches, toolchain: Path) -> Iterator[None]:
    """Surrounds the compile that builds the shared header. A half-written one is never used."""
    headers = toolchain / "headers"
    with open(toolchain / "headers.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _keep_headers_in(patches, headers)
        if not _is_intact(headers):
            shutil.rmtree(headers, ignore_errors=True)
        try:
            yield
        finally:
            # Trials can be killed at any moment, so headers for other flags stay in this run.
            _keep_headers_in(patches, Path(tempfile.gettempdir(), "headers"))
        _seal(headers)


def _listing(path: Path) -> str:
    files = [each for each in sorted(path.glob("*/*")) or [path] if each.is_file() and each.suffix != ".lock"]
    return "".join(f"{file.name} {file.stat().st_size} {file.stat().st_mtime_ns}\n" for file in files)


def _seal(path: Path) -> None:
    if not _is_intact(path):
        Path(f"{path}.seal").write_text(_listing(path))


def _is_intact(path: Path) -> bool:
    try:
        return Path(f"{path}.seal").read_text() == _listing(path) != ""
    except (OSError, ValueError):
        return False


def _keep_headers_in(patches: Patches, folder: Path) -> None:
    from torch._inductor import codecache

    patches.set(codecache, "_HEADER_DIR", str(folder))
    patches.set(codecache, "_HEADER_LOCK_DIR", str(folder / "locks"))


def _share_isa_checks(patches: Patches, toolchain: Path) -> None:
    """Each check builds a library and imports torch in a new process to load it."""
    from torch._inductor import cpu_vec_isa

    check = getattr(cpu_vec_isa.VecISA, "check_build", None)
    fingerprint = getattr(cpu_vec_isa, "_get_isa_dry_compile_fingerprint", None)
    if not (check and fingerprint):
        return

    def check_once(isa: Any, code: str, *args: Any, **kwargs: Any) -> bool:
        key = f"{code} {fingerprint(isa._arch_flags)} {args} {kwargs}"
        passed = toolchain / f"isa-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
        # Only a success is kept: a full disk must not turn vectorisation off for later runs.
        if not passed.exists() and check(isa, code, *args, **kwargs):
            passed.touch()
        return passed.exists()

    patches.set(cpu_vec_isa.VecISA, "check_build", check_once)


class _SealedFiles:
    """One of Triton's cache managers, for which a damaged file is a missing one."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def get_file(self, name: str) -> str | None:
        path = self._manager.get_file(name)
        return path if path and _is_intact(Path(path)) else None

    def put(self, *args: Any, **kwargs: Any) -> str:
        path = self._manager.put(*args, **kwargs)  # written atomically
        _seal(Path(path))
        return path


def _share_launchers(patches: Patches, toolchain: Path) -> None:
    try:
        from triton.runtime import build
    except ImportError:
        return
    manager_for = getattr(build, "get_cache_manager", None)
    if manager_for is None:
        return

    def shared_manager(key: str) -> _SealedFiles:
        with mock.patch.dict(os.environ, TRITON_CACHE_DIR=str(toolchain / "launchers")):
            return _SealedFiles(manager_for(key))

    patches.set(build, "get_cache_manager", shared_manager)
