"""Installs one torch build, and what goes with it, into a virtual environment."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from packaging.version import Version

from compilecheck import folders
from compilecheck.builds import extras, listing, uv
from compilecheck.builds.index import Build
from compilecheck.errors import NoVerdict
from compilecheck.privacy import without_credentials

_TORCH_PACKAGES = ("torch", "triton", "pytorch-triton", *extras.COMPANIONS)


class BrokenBuild(NoVerdict):
    """This build does not install, or is not what it claims to be."""


def wheels() -> Path:
    """A uv cache of our own, on the same disk as the environments, so that they can share its files."""
    return folders.cache() / "wheels"


def wheels_lock() -> FileLock:
    return FileLock(folders.cache() / "wheels.lock")


def create(folder: Path) -> None:
    if (done := uv.run("venv", "--no-project", "--python", sys.executable, str(folder))).returncode:
        raise NoVerdict(f"Cannot create {folder}: {done.stderr.strip()}")


def install(folder: Path, build: Build, packages: Sequence[str]) -> None:
    """uv builds a local package anew each time that it is named."""
    beside = ["numpy", "setuptools", *packages]  # Inductor imports setuptools, which not every torch asks for
    # `===` keeps out a stray local variant, such as +cpu, while the plain build exists.
    torches = [f"torch=={build.version}"] if build.version.local else [f"torch==={build}", f"torch=={build}"]
    links = _links(folder, build)
    problems = []
    for pins in extras.companion_pins(build, packages):
        for torch in torches:
            problems.append(_pip_install(folder, build, [torch, *beside], pins, links))
            if not problems[-1]:
                return
    problem = problems[len(torches) - 1]
    for name in extras.COMPANIONS:
        if build.date and "No solution found" in problem and name in problem:
            raise BrokenBuild(f"The index has no nightly of {name} that goes with torch {build} and your packages.")
    raise BrokenBuild(f"torch {build} does not install: {problem[-400:]}")


def add_triton(folder: Path, build: Build) -> None:
    if problem := _pip_install(folder, build, ["triton"], links=_pages(build, ["triton"])):
        raise BrokenBuild(f"Triton does not install beside torch {build}: {problem[-400:]}")


def _is_pytorchs(build: Build) -> bool:
    """Whether its index is laid out like PyTorch's, and so is no place to take other packages from."""
    return bool(build.index and (build.date or build.version.local or listing.names_a_variant(build.index)))


def _links(folder: Path, build: Build) -> list[str]:
    """The pages of PyTorch's index that list torch, what it requires, and its companions.

    That index has old copies of many other packages too. With those, two builds would differ in more than torch.
    """
    if not _is_pytorchs(build):
        return []
    words = ["pip", "compile", "-", "--no-header", "--no-annotate", *_options(folder, build)]
    variables = _variables(build) | {"UV_INDEX_STRATEGY": "unsafe-first-match"}
    with wheels_lock():
        done = uv.run(*words, text=f"torch=={build.version}", variables=variables, first_index=build.index)
    if problem := _problem(done):
        raise BrokenBuild(f"torch {build} does not install: {problem[-400:]}")
    return _pages(build, [*re.findall(r"^([\w.-]+)==", done.stdout, re.MULTILINE), *extras.COMPANIONS])


def _pages(build: Build, names: Sequence[str]) -> list[str]:
    """Those that PyTorch's index has, since uv stops at a missing one."""
    if not (build.index and _is_pytorchs(build)):
        return []
    return [f"{build.index}/{name}/" for name in names if listing.versions(build.index, name)]


def _options(folder: Path, build: Build) -> list[str]:
    options = ["--python", str(folder / "bin" / "python")]
    if _is_pytorchs(build):  # yesterday's listing may be cached
        options += [f"--refresh-package={name}" for name in _TORCH_PACKAGES]
    return options


def _variables(build: Build) -> dict[str, str]:
    variables = {
        "UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR", str(wheels())),
        "UV_NO_SOURCES_PACKAGE": " ".join(_TORCH_PACKAGES),  # a local package may say where its torch comes from
    }
    if build.index and not _is_pytorchs(build):
        variables["UV_DEFAULT_INDEX"] = build.index
    return variables


def _pip_install(
    folder: Path, build: Build, requirements: list[str], pins: Sequence[str] = (), links: Sequence[str] = ()
) -> str:
    """What went wrong, if anything did."""
    words = ["pip", "install", *_options(folder, build), *requirements]
    with wheels_lock():
        return _problem(uv.run(*words, constraints=pins, variables=_variables(build), links=links))


def _problem(done: subprocess.CompletedProcess[str]) -> str:
    if not done.returncode:
        return ""
    return " ".join(without_credentials(done.stderr).split()) or "uv was killed"


def verify(folder: Path, build: Build) -> tuple[str, int]:
    """The version that torch reports when it is imported, and its major CUDA version, or 0."""
    ask = "import torch, torch.version as v; print(torch.__version__, getattr(v, 'cuda', None) or 0)"
    check = [str(folder / "bin" / "python"), "-I", "-X", f"pycache_prefix={folders.bytecode()}", "-c", ask]
    done = subprocess.run(check, capture_output=True, text=True)
    if done.returncode:
        error = done.stderr.strip().rpartition("\n")[2]
        raise BrokenBuild(f"torch {build} installs but does not import: {error}")
    imported, cuda = done.stdout.split()[-2:]
    variant, held = listing.variant_of(build.version), Version(imported)
    if held.public != build.version.public or (variant and listing.variant_of(held) != variant):
        raise BrokenBuild(f"The wheel for torch {build.version} holds torch {imported}, so it was not used.")
    return imported, int(cuda.partition(".")[0])
