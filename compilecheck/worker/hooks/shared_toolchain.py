"""Shares between trials and runs what no target can influence, in a folder for each torch build.

That is which vector instructions the C++ compiler supports, Inductor's precompiled header, and Triton's C
launchers. A file that has changed since it was built is built again: damage here would pass for a compiler bug.
"""

import fcntl
import getpass
import hashlib
import os
import shutil
from pathlib import Path
from typing import Any
from unittest import mock

from compilecheck.worker.patches import Patches


class _Sharing:
    only_reads = False


def only_read(patches: Patches) -> None:
    """For a trial whose torch is not the build's own. Nothing that it makes may reach another."""
    patches.set(_Sharing, "only_reads", True)


def install(patches: Patches, toolchain: Path) -> None:
    toolchain.mkdir(parents=True, exist_ok=True)
    _share_isa_checks(patches, toolchain)
    _share_launchers(patches, toolchain)
    _share_headers(patches, toolchain / "headers")


def _share_headers(patches: Patches, headers: Path) -> None:
    from torch._inductor import codecache

    precompile = getattr(codecache, "_precompile_header", None)
    if precompile is None:
        return

    def shared(header: str, command_line: str, **options: Any) -> str:
        folder = headers / hashlib.sha256(f"{header} {command_line}".encode()).hexdigest()[:16]
        if _Sharing.only_reads:  # a header that is not precompiled is simply included
            built = list(folder.glob("*.h")) if _is_intact(folder) else []
            return str(max(built, key=os.path.getmtime, default=header))
        headers.mkdir(exist_ok=True)
        with open(f"{folder}.lock", "w") as lock, Patches() as own:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if _is_intact(folder):
                fcntl.flock(lock, fcntl.LOCK_UN)
            else:  # damaged, or left half written by a trial that was killed
                shutil.rmtree(folder, ignore_errors=True)
                precompile.cache_clear()
            own.set(codecache, "_HEADER_DIR", str(folder))
            own.set(codecache, "_HEADER_LOCK_DIR", str(folder / "locks"))
            path = precompile(header, command_line, **options)
            _seal(folder)
        return path

    patches.set(codecache, "_precompile_header", shared)


def lend_headers(toolchain: Path, temporary: Path) -> bool:
    """Links the precompiled headers where a torch with this temporary folder looks for its own, if there are any."""
    intact = [folder for folder in toolchain.glob("headers/*") if folder.is_dir() and _is_intact(folder)]
    try:
        (own := temporary / f"torchinductor_{getpass.getuser()}" / "precompiled_headers").mkdir(parents=True)
        for file in (each for folder in intact for each in folder.glob("*.h*")):
            (own / file.name).symlink_to(file)
    except (KeyError, OSError):
        return False
    return bool(intact)


def _listing(path: Path) -> str:
    files = [each for each in sorted(path.glob("*")) or [path] if each.is_file() and each.suffix != ".lock"]
    return "".join(f"{file.name} {file.stat().st_size} {file.stat().st_mtime_ns}\n" for file in files)


def _seal(path: Path) -> None:
    if not _is_intact(path):
        Path(f"{path}.seal").write_text(_listing(path))


def _is_intact(path: Path) -> bool:
    try:
        return Path(f"{path}.seal").read_text() == _listing(path) != ""
    except (OSError, ValueError):
        return False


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
        if _Sharing.only_reads:
            return passed.exists() or check(isa, code, *args, **kwargs)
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
