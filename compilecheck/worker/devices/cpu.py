"""The CPU. A program that names CUDA is redirected to it."""

import ast
import ctypes
import gc
from typing import Any

import torch

from compilecheck.protocol.jobs import Job
from compilecheck.targets import cuda
from compilecheck.worker.devices import redirect
from compilecheck.worker.devices.base import Device
from compilecheck.worker.hooks.guard_zones import GuardZones
from compilecheck.worker.patches import Patches


class CpuDevice(Device):
    def __init__(self) -> None:
        self._zones, self._redirects_cuda = GuardZones(), False

    def warm_up(self) -> None:
        from torch._inductor.codecache import CppPythonBindingsCodeCache as kernels

        def prepare_only(*args: Any, **kwargs: Any) -> Any:  # building this one kernel would help no trial
            kernels.load_pybinding_async(*args, **kwargs)
            return lambda *_: None

        with Patches() as own:
            own.set(kernels, "load_pybinding", prepare_only)
            torch.compile(lambda x: (torch.sin(x) + 1).sum(0))(torch.ones(3, 5))

    def enter(self, patches: Patches, job: Job) -> None:
        if job.guard_zones:
            self._zones.install(patches)
        if job.names_cuda:
            redirect.install(patches)
            self._redirects_cuda, self.tensors_on = True, cuda.STAND_IN

    def rewrite(self, tree: ast.Module) -> ast.Module:
        return cuda.redirect(tree) if self._redirects_cuda else tree

    def guard_memory(self, on: bool) -> None:
        self._zones.on = on

    def settle(self) -> None:
        self._zones.check()

    def leave(self) -> None:
        # A damaged heap often shows only when memory is freed, which a normal exit would do.
        gc.collect()
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
