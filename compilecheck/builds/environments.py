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
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from filelock import FileLock
from packaging.version import Version

from compilecheck import folders
from compilecheck.builds import extras, index, installing, listing, own_packages, uv
from compilecheck.builds.hardware import Hardware, usual_cuda
from compilecheck.builds.installing import BrokenBuild
from compilecheck.privacy import without_credentials
from compilecheck.settings import Settings, parse_bytes

__all__ = ["BrokenBuild", "Cached", "already_built", "cached", "disk_use", "prune", "using", "with_own_packages"]
DEFAULT_LIMIT = "40G"
_RULES = 2  # raise it when the same request should get other packages than cached environments hold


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
    source = without_credentials(build.index or "")
    key = json.dumps([_RULES, str(build.version), source, sorted(packages), sys.version])
    return _root() / f"torch-{build}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"


def _facts(folder: Path) -> dict[str, Any]:
    """Empty unless the environment is ready."""
    try:
        return json.loads((folder / "ready.json").read_text())
    except (OSError, ValueError):
        return {}


def already_built(settings: Settings) -> index.Build | None:
    """An exact release that is cached needs no index, and so no network."""
    if not re.fullmatch(r"\d+\.\d+\.\d+", settings.torch or ""):
        return None
    url = settings.index and settings.index.rstrip("/")
    variant = f"+{url.rpartition('/')[2]}" if url and listing.names_a_variant(url) else ""
    build = index.Build(Version(f"{settings.torch}{variant}"), url)
    facts = _facts(_folder(build, extras.absolute(settings.packages)))
    if not facts:
        return None
    cuda = index.Build(Version(facts["torch"])).cuda or usual_cuda(facts.get("cuda", 99))
    # If this machine cannot run it, the index decides whether that matters to this target.
    return None if not settings.gpu_profile and Hardware.here().problem(cuda, build.version) else build


@contextlib.contextmanager
def using(build: index.Build, packages: Sequence[str], triton: bool, say: Callable[[str], None]) -> Iterator[str]:
    """The interpreter of the build's environment, which no other run may evict meanwhile."""
    limit = parse_bytes(os.environ.get("COMPILECHECK_ENV_LIMIT", DEFAULT_LIMIT))
    packages = extras.absolute(packages)
    folder = _folder(build, packages)
    folders.writable_cache()
    folder.parent.mkdir(exist_ok=True)
    with _use_lock(folder) as in_use:
        fcntl.flock(in_use, fcntl.LOCK_SH)
        with FileLock(folder.with_name(f"{folder.name}.build")):
            facts, sources = _facts(folder), extras.fingerprint(packages)
            if not facts:
                say(f"installing torch {build}")
                _make_room(limit)
                _create(folder, build, packages, sources)
            elif facts.get("sources", "") != sources:
                say(f"installing your changed code beside torch {build}")
                _fill(folder, build, packages, sources)
            if triton and not any(folder.glob("lib/*/site-packages/triton")):
                say(f"adding Triton to torch {build}")  # a CPU build pins none
                installing.add_triton(folder, build)
        (folder / "ready.json").touch()
        if not facts:
            prune(limit)
        yield str(folders.for_compilers(folder) / "bin" / "python")


def with_own_packages(
    python: str, build: index.Build, packages: Sequence[str], own_python: str, say: Callable[[str], None]
) -> tuple[str, list[str]]:
    """For the interpreter of a build that is in use: one that has the packages of `own_python` too, and notes."""
    folder = Path(python).parents[1]

    def add(companion: str) -> bool:
        say(f"adding {companion} to torch {build}")
        with contextlib.suppress(BrokenBuild):
            installing.install(folder, build, [*extras.absolute(packages), extras.RECENT[companion]])
            return True
        return False

    own = own_packages.OwnPackages.of(own_python)
    with FileLock(folder.with_name(f"{folder.name}.build")):
        # What --with has installed was resolved for the build's numpy.
        joined, notes = own_packages.joined(folder, own, not packages, add)
    return str(joined / "bin" / "python"), notes


def _create(folder: Path, build: index.Build, packages: Sequence[str], sources: str) -> None:
    _remove(folder)
    try:
        installing.create(folder)
        _fill(folder, build, packages, sources)
    except BaseException:
        _remove(folder)
        raise


def _fill(folder: Path, build: index.Build, packages: Sequence[str], sources: str) -> None:
    installing.install(folder, build, packages)
    torch, cuda = installing.verify(folder, build)
    shown = [without_credentials(each) for each in packages]
    facts = {"torch": torch, "cuda": cuda, "packages": shown, "sources": sources}
    folders.write_atomically(folder / "ready.json", json.dumps(facts))


def cached() -> list[Cached]:
    """Least recently used first."""
    found = []
    for folder in filter(Path.is_dir, _root().glob("torch-*")):
        try:
            facts = _facts(folder)
            found.append(Cached(folder, facts["torch"], facts["packages"], (folder / "ready.json").stat().st_mtime))
        except (OSError, KeyError):
            found.append(Cached(folder, None, [], 0))
    return sorted(found, key=lambda each: each.last_used)


def disk_use(environments: list[Cached]) -> int:
    """Bytes, with a file that several share counted once."""
    return _bytes(each.folder for each in environments)


def _bytes(trees: Iterable[Path]) -> int:
    sizes = {}
    for tree in trees:
        for folder, _, names in os.walk(tree):
            for name in names:
                with contextlib.suppress(OSError):
                    stat = os.lstat(f"{folder}/{name}")
                    sizes[stat.st_ino] = stat.st_size
    return sum(sizes.values())


def prune(limit: int) -> list[Cached]:
    """Remove the least recently used until the rest fit in `limit` bytes. Those in use stay."""
    removed = _evict(limit)
    _drop_unused_wheels("*")
    return removed


def _make_room(limit: int) -> None:
    """For a build as large as the last one. The CUDA libraries stay, since the next may need the same."""
    sites = [site for each in cached()[-1:] for site in each.folder.glob("lib/*/site-packages")]
    _evict(limit - _bytes(site / name for site in sites for name in ("torch", "triton")))
    _drop_unused_wheels("torch-*")


def _evict(limit: int) -> list[Cached]:
    kept, removed = cached(), []
    for environment in list(kept):
        if environment.torch and disk_use(kept) <= limit:
            break
        with _use_lock(environment.folder) as in_use, contextlib.suppress(BlockingIOError):
            fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(environment.folder)
            kept.remove(environment)
            removed.append(environment)
    return removed


def _drop_unused_wheels(pattern: str) -> None:
    """No disk is freed until uv's cache lets go of a file too. It can only drop all versions of a package at once."""
    with installing.wheels_lock():
        used = {each.name for each in _root().glob("*/lib/*/site-packages/*.dist-info")}
        held = {each.name for each in installing.wheels().glob(f"archive-*/*/{pattern}.dist-info")}
        if packages := {name.partition("-")[0] for name in held - used}:
            uv.run("cache", "clean", *packages, variables={"UV_CACHE_DIR": str(installing.wheels())})


def _remove(folder: Path) -> None:
    (folder / "ready.json").unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
    for path in {folder, folders.for_compilers(folder)}:
        shutil.rmtree(folders.bytecode() / path.relative_to("/"), ignore_errors=True)
    for toolchain in (folders.cache() / "toolchains").glob(f"{folder.name}-*"):
        shutil.rmtree(toolchain, ignore_errors=True)
