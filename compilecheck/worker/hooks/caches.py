"""Gives each trial private compiler caches, and shares only what no target can influence.

Shared, in a folder of ours for each torch build: which vector instructions the C++ compiler
supports, Inductor's precompiled header, and Triton's C launchers.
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

_toolchain = Path()


def make_private(folder: str) -> None:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/inductor"
    os.environ["TRITON_CACHE_DIR"] = f"{folder}/triton"
    os.environ["TORCH_COMPILE_DEBUG_DIR"] = folder
    os.environ["TMPDIR"] = tempfile.tempdir = folder

    from torch._inductor import utils

    utils.clear_caches()  # these remember paths in the parent's folder


def skip_hashing_triton() -> None:
    """Triton hashes its whole install, for seconds, to keep versions apart in a cache. Ours hold only one.

    Must run before Inductor is imported: it binds the function by name.
    """
    with contextlib.suppress(Exception):  # a Triton that does not load is for the trial to report
        import triton.runtime.cache

        triton.runtime.cache.triton_key = lambda: triton.__version__


def share_toolchain(folder: str) -> None:
    global _toolchain
    _toolchain = Path(folder)
    _toolchain.mkdir(parents=True, exist_ok=True)
    _share_isa_checks()
    _share_launchers()
    if (_toolchain / "headers.ready").exists():
        _keep_headers_in(_toolchain / "headers")


@contextlib.contextmanager
def building_headers(needed: bool) -> Iterator[None]:
    """Surrounds the compile that builds the shared header. A half-written one is never used."""
    ready = _toolchain / "headers.ready"
    if not needed:
        yield
        return
    with open(_toolchain / "headers.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _keep_headers_in(_toolchain / "headers")
        if ready.exists():
            fcntl.flock(lock, fcntl.LOCK_UN)
        else:
            shutil.rmtree(_toolchain / "headers", ignore_errors=True)
        try:
            yield
        finally:
            # Trials can be killed at any moment, so headers for other flags stay in this run.
            _keep_headers_in(Path(tempfile.gettempdir(), "headers"))
        ready.touch()


def _keep_headers_in(folder: Path) -> None:
    from torch._inductor import codecache

    codecache._HEADER_DIR = str(folder)
    codecache._HEADER_LOCK_DIR = str(folder / "locks")


def _share_isa_checks() -> None:
    """Each check builds a library and imports torch in a new process to load it."""
    from torch._inductor import cpu_vec_isa

    check = getattr(cpu_vec_isa.VecISA, "check_build", None)
    fingerprint = getattr(cpu_vec_isa, "_get_isa_dry_compile_fingerprint", None)
    if not (check and fingerprint):
        return

    def check_once(isa: Any, code: str, *args: Any, **kwargs: Any) -> bool:
        key = f"{code} {fingerprint(isa._arch_flags)} {args} {kwargs}"
        passed = _toolchain / f"isa-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
        # Only a success is kept: a full disk must not turn vectorisation off for later runs.
        if not passed.exists() and check(isa, code, *args, **kwargs):
            passed.touch()
        return passed.exists()

    cpu_vec_isa.VecISA.check_build = check_once


def _share_launchers() -> None:
    try:
        from triton.runtime import build
    except ImportError:
        return
    manager_for = getattr(build, "get_cache_manager", None)
    if manager_for is None:
        return

    def shared_manager(key: str) -> Any:  # Triton writes these files atomically
        private = os.environ["TRITON_CACHE_DIR"]
        os.environ["TRITON_CACHE_DIR"] = str(_toolchain / "launchers")
        try:
            return manager_for(key)
        finally:
            os.environ["TRITON_CACHE_DIR"] = private

    build.get_cache_manager = shared_manager
