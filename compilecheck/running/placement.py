"""Chooses where a target runs: which interpreter, and CPU, GPU or GPU profile."""

import contextlib
import hashlib
import json
import os
import shutil
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from packaging.version import InvalidVersion, Version

import compilecheck
from compilecheck import folders
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.protocol import messages
from compilecheck.protocol.answers import Described, Installed, ScenarioInfo
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.devices import Cpu, Device, Gpu, GpuProfile
from compilecheck.protocol.jobs import Describe, Identify, Task
from compilecheck.protocol.outcomes import Outcome, Raised
from compilecheck.report.model import Environment
from compilecheck.running import profiles
from compilecheck.running.connection import WorkerSpec
from compilecheck.running.runner import Runner
from compilecheck.settings import Settings
from compilecheck.targets.built_in import built_in_folder
from compilecheck.targets.scenario import Scenario
from compilecheck.targets.target import Target
from compilecheck.verdicts.judgement import summary

Reply = TypeVar("Reply", bound=Outcome)
OLDEST_TORCH = (2, 9)


class DoesNotImport(UsageError):
    """A scenario file raises when it is imported under this torch."""


@dataclass(frozen=True, eq=False)
class Place:
    spec: WorkerSpec
    device: Device
    environment: Environment
    settings: Settings  # those that ask for this place

    @property
    def replaces_gpu(self) -> bool:
        """A profile runs in place of a real GPU, although none was asked for by name."""
        return self.device.emulated and not self.settings.gpu_profile


def ask(runner: Runner, python: str, task: Task, kind: type[Reply]) -> Reply:
    """The answer to a task that is no trial, run in a new interpreter."""
    attempt = runner.run(WorkerSpec(python), task, True, threading.Event())
    if attempt.stopped == "refused":
        raise NoVerdict(f"{attempt.output}.")
    if isinstance(outcome := attempt.outcome, kind):
        return outcome
    problem = _problem(attempt)
    if isinstance(task, Describe):
        raise DoesNotImport(f"{os.path.basename(task.source.path)} does not import: {problem or 'its process died'}")
    if isinstance(task, Identify) and attempt.stopped == "lost":
        last_line = problem.rpartition("\n")[2]
        raise UsageError(f"{python} did not start as Python 3.10 or later. {last_line}")
    if "No module named 'torch'" in problem:
        raise UsageError(
            f"{python} has no torch. Install it there, or choose one with --python PATH or --torch VERSION."
        )
    raise NoVerdict(f"torch does not load under {python}: {problem or 'the process died'}")


def ask_warm(runner: Runner, where: Place, task: Task, kind: type[Reply]) -> Reply:
    """As `ask`, in a fork of the place's warm parent."""
    attempt = runner.run(where.spec, task, False, threading.Event())
    if isinstance(attempt.outcome, kind):
        return attempt.outcome
    raise NoVerdict(f"Cannot list the samples under torch {where.environment.torch}: {_problem(attempt) or 'it died'}")


def _problem(attempt: Attempt) -> str:
    if isinstance(attempt.outcome, Raised):
        return summary(attempt.outcome.traceback)
    if attempt.processes and (signal := attempt.main.signal):
        return f"the process was killed by {signal}. {attempt.main.stack[:600]}"
    return attempt.output.strip()[-300:]


def describe(runner: Runner, python: str, target: Scenario, settings: Settings) -> Mapping[str, ScenarioInfo]:
    """The scenarios in the target's file."""
    # Reading takes an import of torch. A user's file may depend on anything, but ours only on its text.
    built_in = target.path.parent == built_in_folder()
    saved = folders.cache() / "described" / _digest(compilecheck.__version__, python, target.digest)
    with contextlib.suppress(OSError, messages.ProtocolError):
        if built_in:
            return messages.decode(saved.read_bytes(), Described).scenarios
    task = Describe(target.source({}), cwd=os.getcwd(), writes=settings.writes_of(target.is_the_users))
    found = ask(runner, python, task, Described)
    with contextlib.suppress(OSError):
        if built_in:
            folders.write_atomically(saved, messages.encode(found).decode())
    return found.scenarios


def interpreter(path: str | None) -> str:
    if path is None:
        return sys.executable
    expanded = os.path.expanduser(path)  # a Path would drop the ./ that keeps the PATH from being searched
    found = shutil.which(os.path.join(expanded, "bin", "python") if os.path.isdir(expanded) else expanded)
    if found is None:
        raise UsageError(f"--python {path} is no program. Give the path of an interpreter that has torch.")
    return os.path.abspath(found)  # not resolved: a virtual environment's python is a link


def own_interpreter(runner: Runner, target: Target) -> str | None:
    """The target's own Python, if that has torch. A launcher such as `poetry run` has none, and starts another."""
    with contextlib.suppress(UsageError):
        if (python := target.interpreter) and python != sys.executable:
            ask(runner, python, Identify(), Installed)
            return python
    return None


def wants_gpu(settings: Settings, names_cuda: bool) -> bool:
    return (
        bool(settings.gpu_profile) or settings.device.startswith("cuda") or (settings.device == "auto" and names_cuda)
    )


def choose(runner: Runner, python: str, settings: Settings, target: Target) -> Place:
    folders.writable_cache()  # or a worker would fail on it, and torch would get the blame
    build = ask(runner, python, Identify(), Installed)
    with contextlib.suppress(InvalidVersion):
        if Version(build.torch).release < OLDEST_TORCH:
            raise UsageError(f"torch {build.torch} is too old: compilecheck supports 2.9 and later.")
    # A command or a trainer finds a GPU by itself, as it would without us.
    may_take_gpu = target.finds_its_gpu and settings.device == "auto" and build.cuda and runner.gpu_count()
    profile = settings.gpu_profile or target.nearest_profile or profiles.DEFAULT
    on_gpu = may_take_gpu or wants_gpu(settings, target.names_cuda)
    device = _device(runner, build, settings, profile) if on_gpu else Cpu()
    card = device.card if isinstance(device, GpuProfile) else None
    versions = [build.torch, build.git_version, build.tritons, build.python]
    environment = Environment(
        id=_digest(*versions, device.name, json.dumps(card, sort_keys=True))[:8],
        torch=build.torch,
        python=build.python,
        device=device.name,
        triton=next(iter(build.tritons.values()), None),
        git_version=build.git_version,
        gpu=Path(profile).stem if card else None,
    )
    # Named after the environment's folder, so that pruning one finds what was cached for it.
    key = f"{Path(python).parent.parent.name.lstrip('.')}-{_digest(build.location, *versions)}"
    spec = WorkerSpec(python, device, key, build.has_bytecode, imports_torch=not target.own_process)
    if target.seal and not settings.trust:
        _fill_shared_caches(runner, spec, device)
        spec = replace(spec, seal=target.seal)
    return Place(spec, device, environment, settings)


def _fill_shared_caches(runner: Runner, spec: WorkerSpec, device: Device) -> None:
    """A sealed worker cannot add to them, and without them each of its starts would take several times as long."""
    if not (done := spec.toolchain / f"filled-for-{device.name}").exists():
        with runner.keeping_warm(spec):
            runner.run(spec, Identify(), False, threading.Event())
        folders.write_atomically(done, "")


def _device(runner: Runner, build: Installed, settings: Settings, profile: str) -> Device:
    if settings.gpu_profile:
        return GpuProfile(profiles.load(profile))
    count = runner.gpu_count() if build.cuda else 0
    if settings.gpu_index is not None and settings.gpu_index >= count:
        raise UsageError(f"There is no {settings.device}: torch can use {count} GPUs here. Try --device cuda.")
    return Gpu() if count else GpuProfile(profiles.load(profile))


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
