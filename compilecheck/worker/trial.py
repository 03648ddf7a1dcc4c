"""One attempt at a trial, inside its own process."""

import ctypes
import gc
import os
import random
import sys

import torch

from compilecheck.targets import cuda
from compilecheck.worker import channel, environment, program
from compilecheck.worker.channel import Job
from compilecheck.worker.devices import gpu_profile, redirect
from compilecheck.worker.hooks import caches, guard_zones, probes
from compilecheck.worker.process import sampler
from compilecheck.worker.routes import torch_compile


def run(job: Job, folder: str) -> None:
    if job.get("gpu") is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = job["gpu"]
    caches.make_private(folder)
    channel.state(environment=environment.of_trial(job["device"] == "cuda"), path=job["path"])
    try:
        probes.install(job, folder)
        if job.get("guard_zones"):
            guard_zones.install()
        torch_compile.install(job)
        exec(job.get("setup", ""), {"torch": torch})
    except Exception as error:
        channel.finish("unsupported", traceback=channel.describe(error))
    device = "cuda" if job["device"] == "cuda" else "cpu"
    if job.get("redirect"):
        redirect.install(track=job["device"] == "profile")
        device = cuda.STAND_IN
    elif job.get("default_cuda"):
        torch.set_default_device("cuda")
    _seed(job["seed"])
    sampler.start()
    try:
        if job.get("scenario"):
            program.run_scenario(job, device)
        else:
            program.run_script(job)
        if job["device"] == "cuda":
            torch.cuda.synchronize()
    except BaseException as error:
        channel.finish("script_error", traceback=channel.describe(error))
    try:
        with channel.phase("compiled"), redirect.suspended():
            gpu_profile.build_cubins()
    except Exception as error:
        channel.finish("compiled_error", traceback=channel.describe(error))
    if job["device"] == "cpu":
        # A damaged heap often shows only when memory is freed, which a normal exit would do.
        gc.collect()
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    channel.finish("finished")


def _seed(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed % 2**32)
