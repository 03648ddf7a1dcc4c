"""Work that is the same for every trial, done once before they are forked."""

import contextlib
import gc
import importlib
from typing import Any
from unittest import mock

import torch

from compilecheck.worker.devices import gpu_profile, gpu_warmup
from compilecheck.worker.hooks import caches

# Imported during the first compile otherwise. Not every torch has all of them.
_COMPILER_MODULES = (
    "torch._dynamo.backends.debugging",
    "torch._dynamo.backends.inductor",
    "torch._dynamo.repro.after_aot",
    "torch._dynamo.repro.after_dynamo",
    "torch._inductor.compile_fx",
    "torch._inductor.compiler_bisector",
    "torch._inductor.codegen.cpp",
    "torch._inductor.codegen.cpp_wrapper_cpu",
    "torch._inductor.codegen.cpp_wrapper_gpu",
    "torch._inductor.codegen.cuda_combined_scheduling",
    "torch._inductor.codegen.halide",
    "torch._inductor.codegen.mps",
    "torch._inductor.codegen.triton_split_scan",
    "torch._inductor.codegen.wrapper_fxir",
    "torch._inductor.fx_passes.fuse_attention",
    "torch._inductor.fx_passes.mkldnn_fusion",
    "torch._inductor.fx_passes.pad_mm",
    "torch._inductor.scheduler",
    "torch.distributed.tensor.experimental",
    "torch.testing._comparison",
)


def prepare(config: dict[str, Any]) -> None:
    device = config["device"]
    caches.skip_hashing_triton()
    if device == "profile":
        gpu_profile.install(config["profile"])
    for name in _COMPILER_MODULES:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    importlib.import_module("compilecheck.worker.trial")
    caches.share_toolchain(config["toolchain"])
    if config["fresh"]:
        return
    # A warm-up that fails only costs time: the trials meet the same error and report it.
    with contextlib.suppress(Exception):
        importlib.import_module("sympy.physics.units")  # or each trial that simplifies an index does
        gc.freeze()  # or Dynamo's collection after the compile walks every import
        _warm_up(device)
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()


def _warm_up(device: str) -> None:
    """Fill lazy tables by compiling once.

    No backward pass, no tensor large enough to start OpenMP's threads, and no CUDA call: a forked
    child survives none of them.
    """
    if device == "cuda":
        gpu_warmup.run()
        return
    from torch._inductor.codecache import CppPythonBindingsCodeCache as kernels

    def prepare_only(*args: Any, **kwargs: Any) -> Any:  # building this one kernel would help no trial
        kernels.load_pybinding_async(*args, **kwargs)
        return lambda *_: None

    with caches.building_headers(needed=device == "cpu"), mock.patch.object(kernels, "load_pybinding", prepare_only):
        torch.compile(lambda x: (x.sin() + 1).sum(0))(torch.ones(3, 5))
