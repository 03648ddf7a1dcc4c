"""One attempt at a trial, inside its own process."""

import random
import sys
from dataclasses import replace

import torch

from compilecheck.protocol.jobs import Job
from compilecheck.protocol.messages import ProtocolError
from compilecheck.protocol.outcomes import Finished, Outcome, ScriptError, Unsupported
from compilecheck.protocol.programs import ScenarioRun
from compilecheck.worker import channel, environment
from compilecheck.worker.compare.observer import Observer
from compilecheck.worker.devices.base import Device
from compilecheck.worker.hooks import backward_pass, private_caches
from compilecheck.worker.patches import Patches
from compilecheck.worker.probes import Probes
from compilecheck.worker.programs import scenario, script
from compilecheck.worker.programs.source import Loader
from compilecheck.worker.routes.torch_compile import TorchCompile


def run(job: Job, device: Device, loader: Loader, folder: str, toolchain: str) -> Outcome:
    with Patches() as patches:
        private_caches.install(patches, folder)
        channel.send(environment.of_trial(job.device.takes_gpu))
        try:
            observer = Observer(job, device, Probes(patches, job.probes, folder, toolchain))
            backward_pass.install(patches, observer.run_backward)
            route = TorchCompile(observer)
            route.install(patches)
            device.enter(patches, job)
        except ProtocolError:
            raise
        except Exception as error:
            return Unsupported(channel.describe(error))
        _seed(job.seed)
        loader = replace(loader, rewrite=device.rewrite)
        try:
            if isinstance(job.program, ScenarioRun):
                scenario.run(loader, job.program, device.tensors_on, route.compile_case)
            else:
                script.run(loader, job.program.source)
            device.settle()
        except BaseException as error:
            return ScriptError(channel.describe(error))
        device.leave()
    return Finished()


def _seed(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed % 2**32)
