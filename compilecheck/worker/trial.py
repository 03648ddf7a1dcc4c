"""One attempt at a trial, inside its own process."""

import contextlib
import random
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import torch
from torch._inductor import config as inductor_config

from compilecheck.protocol.faults import FindFault
from compilecheck.protocol.jobs import Assignment, Job
from compilecheck.protocol.messages import ProtocolError
from compilecheck.protocol.outcomes import Finished, Outcome, ScriptError, Unsupported
from compilecheck.protocol.programs import CommandRun, NotebookRun, ScenarioRun, ScriptRun
from compilecheck.protocol.timing import TimeCalls
from compilecheck.protocol.turns import TakeTurns
from compilecheck.worker import channel, environment
from compilecheck.worker.compare.observer import Observer
from compilecheck.worker.devices.base import Device
from compilecheck.worker.hooks import built_kernels, choices, private_caches, variables
from compilecheck.worker.locate import locator
from compilecheck.worker.patches import Patches
from compilecheck.worker.probes import Probes
from compilecheck.worker.programs import notebook, scenario, script
from compilecheck.worker.programs.source import Loader
from compilecheck.worker.routes.aot_inductor import AotInductor
from compilecheck.worker.routes.torch_compile import TorchCompile
from compilecheck.worker.timing.in_turns import InTurns
from compilecheck.worker.timing.stopwatch import Stopwatch


def observe(patches: Patches, job: Job, assignment: Assignment, device: Device, folder: str) -> TorchCompile:
    """From now on, all that this process compiles is checked."""
    for probe in job.probes:
        if isinstance(probe, FindFault):
            with contextlib.suppress(AttributeError, ImportError):  # no verdict depends on it
                choices.install(patches, probe.undone, joins_late=isinstance(job.program, CommandRun))
    private_caches.install(patches, folder, job)
    if assignment.built_kernels:
        built_kernels.install(patches, Path(assignment.built_kernels))
    if not job.device.emulated:  # which builds its kernels in its own way
        # The default, and not the value, so that it holds on every thread.
        patches.set(inductor_config._config["compile_threads"], "default", assignment.compile_threads)
    channel.send(environment.of_trial(job.device.takes_gpu))
    try:
        observer = _observer_for(job, device, Probes(patches, job.probes, folder, assignment.toolchain))
        observer.install(patches, locator.install(patches, observer))
        route = TorchCompile(observer)
        route.install(patches)
        AotInductor(observer).install(patches)
        device.enter(patches, job)
    except ProtocolError:
        raise
    except Exception as error:
        channel.finish(Unsupported(channel.describe(error)))
    return route


def _observer_for(job: Job, device: Device, probes: Probes) -> Observer:
    for probe in job.probes:
        if isinstance(probe, TimeCalls):
            return Stopwatch(job, device, probes, probe)
        if isinstance(probe, TakeTurns):
            return InTurns(job, device, probes, probe)
    return Observer(job, device, probes)


def run(job: Job, assignment: Assignment, device: Device, loader: Loader, folder: str) -> Outcome:
    with Patches() as patches:
        route = observe(patches, job, assignment, device, folder)
        _seed(job.seed)
        if job.stand_in and job.stand_in.is_graph:
            # An `out=` that does not fit only warns, and breaks the graph. That size would pass for a wrong reason.
            warnings.filterwarnings("error", "An output with one or more elements was resized")
        loader = replace(loader, rewrite=device.rewrite)
        variables.follow_the_script(patches, lambda: _note_variables(job))
        try:
            match job.program:
                case ScenarioRun():
                    scenario.run(loader, job.program, device.tensors_on, route.compile_case)
                case NotebookRun():
                    notebook.run(loader, job.program)
                case ScriptRun(source):
                    script.run(loader, source)
            device.settle()
        except BaseException as error:
            return ScriptError(channel.describe(error))
        device.leave()
    return Finished()


def _note_variables(job: Job) -> None:
    for probe in job.probes:
        if isinstance(probe, FindFault):
            choices.note_variables(probe.undone)


def _seed(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed % 2**32)
