"""Chooses where a target runs: which interpreter, and CPU, GPU or GPU profile."""

import contextlib
import hashlib
import json
import os
import shutil
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

import compilecheck
from compilecheck import folders
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.report.model import Environment
from compilecheck.running import profiles
from compilecheck.running.connection import Job, Recipe
from compilecheck.running.runner import Runner
from compilecheck.settings import Settings
from compilecheck.targets.built_in import built_in_folder
from compilecheck.targets.target import Target
from compilecheck.verdicts import judge

OLDEST_TORCH = (2, 9)


class DoesNotImport(UsageError):
    """A scenario file raises when it is imported under this torch."""


@dataclass(frozen=True, eq=False)
class Place:
    recipe: Recipe
    environment: Environment
    settings: Settings  # those that ask for this place


def ask(runner: Runner, python: str, job: Job) -> Any:
    """The result of a job that is no trial, run in a new interpreter."""
    facts = runner.run(Recipe(python), job | {"timeout": 300}, True, threading.Event())
    if "result" in facts:
        return facts["result"]
    problem = judge.summary(facts["traceback"]) if "traceback" in facts else facts["output"].strip()[-300:]
    if job["task"] == "describe":
        raise DoesNotImport(f"{os.path.basename(job['path'])} does not import: {problem or 'its process died'}")
    if job["task"] == "identify" and facts.get("outcome") == "worker_lost":
        raise UsageError(f"{python} did not start as Python 3.10 or later. {problem.rpartition(chr(10))[2]}")
    if "No module named 'torch'" in problem:
        raise UsageError(
            f"{python} has no torch. Install it there, or choose one with --python PATH or --torch VERSION."
        )
    raise NoVerdict(f"torch does not load under {python}: {problem or 'the process died'}")


def describe(runner: Runner, python: str, target: Target) -> dict[str, Any]:
    """The scenarios in the target's file."""
    job = {"task": "describe", "path": str(target.path), "source": target.source, "neighbours": target.neighbours}
    # Reading takes an import of torch. A user's file may depend on anything, but ours only on its text.
    built_in = target.path.parent == built_in_folder().resolve()
    saved = folders.cache() / "scenarios" / _digest(compilecheck.__version__, python, target.digest)
    with contextlib.suppress(OSError, ValueError):
        if built_in:
            return json.loads(saved.read_text())
    found = ask(runner, python, job | {"cwd": os.getcwd()})
    with contextlib.suppress(OSError):
        if built_in:
            folders.write_atomically(saved, json.dumps(found))
    return found


def interpreter(path: str | None) -> str:
    if path is None:
        return sys.executable
    expanded = Path(path).expanduser()
    found = shutil.which(str(expanded / "bin" / "python") if expanded.is_dir() else str(expanded))
    if found is None:
        raise UsageError(f"--python {path} is no program. Give the path of an interpreter that has torch.")
    return os.path.abspath(found)  # not resolved: a virtual environment's python is a link


def wants_gpu(settings: Settings, names_cuda: bool) -> bool:
    return (
        bool(settings.gpu_profile) or settings.device.startswith("cuda") or (settings.device == "auto" and names_cuda)
    )


def choose(runner: Runner, python: str, settings: Settings, names_cuda: bool) -> Place:
    card = profiles.load(settings.gpu_profile) if settings.gpu_profile else None
    build = ask(runner, python, {"task": "identify"})
    try:
        too_old = Version(build["torch"]).release < OLDEST_TORCH
    except InvalidVersion:
        too_old = False
    if too_old:
        raise UsageError(f"torch {build['torch']} is too old: compilecheck supports 2.9 and later.")
    device, gpu = "cpu", None
    if wants_gpu(settings, names_cuda):
        count = runner.gpu_count() if build["cuda"] and not card else 0
        if ":" in settings.device and not card and int(settings.device[5:]) >= count:
            raise UsageError(f"There is no {settings.device}: torch can use {count} GPUs here. Try --device cuda.")
        device = "cuda" if count else "profile"
    if device == "profile":
        gpu = Path(settings.gpu_profile or profiles.DEFAULT).stem
        card = card or profiles.BUILT_IN[gpu]
    profile = json.dumps(card, sort_keys=True)
    # Named after the environment's folder, so that pruning one finds what was cached for it.
    key = (
        Path(python).parent.parent.name.lstrip(".")
        + "-"
        + _digest(build["location"], build["torch"], build["git_version"], build["tritons"], build["python"])
    )
    environment = Environment(
        id=_digest(build["torch"], build["git_version"], build["tritons"], build["python"], device, profile)[:8],
        torch=build["torch"],
        python=build["python"],
        device=device,  # type: ignore[arg-type]
        triton=next(iter(build["tritons"].values()), None),
        git_version=build["git_version"],
        gpu=gpu,
    )
    return Place(Recipe(python, device, profile, key, build["has_bytecode"]), environment, settings)


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
