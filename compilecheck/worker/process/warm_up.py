"""Work that is the same for every trial, done once before they are forked."""

import contextlib
import gc
import importlib
from pathlib import Path

import torch

from compilecheck.protocol import devices
from compilecheck.worker.devices.base import Device
from compilecheck.worker.devices.cpu import CpuDevice
from compilecheck.worker.devices.gpu import GpuDevice
from compilecheck.worker.devices.profile import ProfileDevice
from compilecheck.worker.hooks import guard_timing, private_caches, shared_toolchain
from compilecheck.worker.patches import Patches

# Imported during the first compile otherwise. Not every torch has all of them.
_COMPILER_MODULES = (
    "sympy.physics.units",
    "sympy.tensor.tensor",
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
    "torch.export._trace",
    "torch.testing._comparison",
)
_LASTING = Patches()  # never collected, since torch forgets the kernels of a library that is


def set_up(wanted: devices.Device, toolchain: str) -> Device:
    patches, device = _LASTING, _device_for(wanted, Path(toolchain))
    private_caches.skip_hashing_triton(patches)
    device.prepare(patches)
    shared_toolchain.install(patches, Path(toolchain))
    guard_timing.install(patches)
    return device


def prepare(wanted: devices.Device, toolchain: str, warms_up: bool) -> Device:
    device = set_up(wanted, toolchain)
    for name in _COMPILER_MODULES:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    importlib.import_module("compilecheck.worker.trial")
    _look_up_overloads()
    if not warms_up:
        return device
    # A warm-up that fails only costs time: the trials meet the same error and report it.
    with contextlib.suppress(Exception):
        gc.freeze()  # or Dynamo's collection after the compile walks every import
        device.warm_up()
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    return device


def _look_up_overloads() -> None:
    """The partitioner walks them all, and the first walk makes an object for each."""
    for packet in vars(torch.ops.aten).copy().values():
        if isinstance(packet, torch._ops.OpOverloadPacket):
            for overload in packet.overloads():
                getattr(packet, overload)


def _device_for(wanted: devices.Device, toolchain: Path) -> Device:
    if isinstance(wanted, devices.GpuProfile):
        return ProfileDevice(wanted.card, toolchain)
    return GpuDevice() if isinstance(wanted, devices.Gpu) else CpuDevice()
