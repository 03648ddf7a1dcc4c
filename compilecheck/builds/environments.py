"""Cached virtual environments, one for each torch build, made with uv.

uv links their files from its cache, so builds share what they have in common. An environment counts
only once its `ready.json` is written, so an interrupted install is simply done again.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from filelock import FileLock
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from compilecheck import folders
from compilecheck.builds import index
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.settings import Settings, parse_bytes, without_credentials

DEFAULT_LIMIT = "40G"


class BrokenBuild(NoVerdict):
    """This build does not install, or is not what it claims to be."""


@dataclass(frozen=True)
class Cached:
    folder: Path
    torch: str | None  # None for an install that never finished
    packages: list[str]
    last_used: float


def _root() -> Path:
    return folders.cache() / "environments"


def _use_lock(folder: Path) -> IO[str]:
    return open(folder.with_name(f"{folder.name}.use"), "w")


def _folder(build: index.Build, packages: Sequence[str]) -> Path:
    key = json.dumps([str(build.version), without_credentials(build.index or ""), sorted(packages), sys.version])
    return _root() / f"torch-{build}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"


def already_built(settings: Settings) -> index.Build | None:
    """An exact release that is cached needs no index, and so no network."""
    if not re.fullmatch(r"\d+\.\d+\.\d+", settings.torch or ""):
        return None
    build = index.Build(Version(str(settings.torch)), settings.index and settings.index.rstrip("/"))
    return build if (_folder(build, settings.packages) / "ready.json").exists() else None


@contextlib.contextmanager
def using(build: index.Build, packages: Sequence[str], triton: bool, say: Callable[[str], None]) -> Iterator[str]:
    """The interpreter of the build's environment, which no other run may evict meanwhile."""
    for package in packages:
        try:
            Requirement(package)
        except InvalidRequirement:
            if not Path(package).exists():
                raise UsageError(f"--with {package} is neither a requirement nor a path.") from None
    folder = _folder(build, packages)
    folder.parent.mkdir(parents=True, exist_ok=True)
    ready = folder / "ready.json"
    with _use_lock(folder) as in_use:
        fcntl.flock(in_use, fcntl.LOCK_SH)
        with FileLock(folder.with_name(f"{folder.name}.build")):
            built = not ready.exists()
            if built:
                say(f"installing torch {build}")
                _create(folder, build, packages)
            if triton and not any(folder.glob("lib/*/site-packages/triton")):
                say(f"adding Triton to torch {build}")  # a CPU build pins none
                _install(folder, build, ["triton"])
        ready.touch()
        if built:
            prune(parse_bytes(os.environ.get("COMPILECHECK_ENV_LIMIT", DEFAULT_LIMIT)))
        yield str(folder / "bin" / "python")


def _install(folder: Path, build: index.Build, requirements: list[str]) -> None:
    options = ["--python", str(folder / "bin" / "python")]
    variables = {}
    if build.index and build.date:
        variables = {"UV_INDEX": build.index, "UV_INDEX_STRATEGY": "unsafe-first-match"}
        # Yesterday's listing may still be cached.
        options += [f"--refresh-package={name}" for name in ("torch", "triton", "pytorch-triton")]
    elif build.index:
        variables = {"UV_DEFAULT_INDEX": build.index}
    if "UV_CACHE_DIR" not in os.environ:  # one of our own, on the same disk, which pruning may empty
        variables["UV_CACHE_DIR"] = str(folders.cache() / "wheels")
    with FileLock(_root() / "wheels.lock"):
        done = index.uv("pip", "install", *options, *requirements, variables=variables)
    if done.returncode:
        problem = " ".join(without_credentials(done.stderr).split())[-400:]
        raise BrokenBuild(f"torch {build} does not install: {problem}")


def _create(folder: Path, build: index.Build, packages: Sequence[str]) -> None:
    _remove(folder)
    try:
        if (done := index.uv("venv", "--no-project", "--python", sys.executable, str(folder))).returncode:
            raise NoVerdict(f"Cannot create {folder}: {done.stderr.strip()}")
        beside = ["numpy", "setuptools", *packages]  # Inductor imports setuptools, which not every torch asks for
        try:
            # `===` keeps out a stray local variant, such as +cpu, while the plain build exists.
            # No pre-release but torch's own: a nightly index may list one of numpy.
            _install(folder, build, ["--prerelease=explicit", f"torch==={build.version}", *beside])
        except BrokenBuild:
            _install(folder, build, [f"torch=={build.version}", *beside])
        check = [
            str(folder / "bin" / "python"),
            "-I",
            "-X",
            f"pycache_prefix={folders.cache() / 'bytecode'}",
            "-c",
            "import torch; print(torch.__version__)",
        ]
        done = subprocess.run(check, capture_output=True, text=True)
        if done.returncode:
            raise BrokenBuild(
                f"torch {build} installs but does not import: {done.stderr.strip().rpartition(chr(10))[2]}"
            )
        imported = done.stdout.split()[-1]
        if Version(imported).public != build.version.public:
            raise BrokenBuild(f"The wheel for torch {build} holds torch {imported}, so it was not used.")
        folders.write_atomically(folder / "ready.json", json.dumps({"torch": imported, "packages": list(packages)}))
    except BaseException:
        _remove(folder)
        raise


def cached() -> list[Cached]:
    """Least recently used first."""
    found = []
    for folder in filter(Path.is_dir, _root().glob("torch-*")):
        try:
            ready = folder / "ready.json"
            facts = json.loads(ready.read_text())
            found.append(Cached(folder, facts["torch"], facts["packages"], ready.stat().st_mtime))
        except (OSError, ValueError):
            found.append(Cached(folder, None, [], 0))
    return sorted(found, key=lambda each: each.last_used)


def disk_use(environments: list[Cached]) -> int:
    """Bytes, with a file that several share counted once."""
    sizes = {}
    for environment in environments:
        for folder, _, names in os.walk(environment.folder):
            for name in names:
                with contextlib.suppress(OSError):
                    stat = os.lstat(f"{folder}/{name}")
                    sizes[stat.st_ino] = stat.st_size
    return sum(sizes.values())


def prune(limit: int) -> list[Cached]:
    """Remove the least recently used until the rest fit in `limit` bytes. Those in use stay."""
    kept, removed = cached(), []
    for environment in list(kept):
        if environment.torch and disk_use(kept) <= limit:
            break
        with _use_lock(environment.folder) as in_use, contextlib.suppress(BlockingIOError):
            fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(environment.folder)
            kept.remove(environment)
            removed.append(environment)
    if removed:
        # Until uv's cache drops its link to a file too, no disk is freed. The others keep theirs.
        with FileLock(_root() / "wheels.lock"):
            shutil.rmtree(folders.cache() / "wheels", ignore_errors=True)
    return removed


def _remove(folder: Path) -> None:
    (folder / "ready.json").unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(folders.cache() / "bytecode" / folder.relative_to("/"), ignore_errors=True)
    for toolchain in (folders.cache() / "toolchains").glob(f"{folder.name}-*"):
        shutil.rmtree(toolchain, ignore_errors=True)
