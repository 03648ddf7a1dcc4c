"""Lets torch 2.9 index and copy fake CUDA tensors with no driver, as later releases do by themselves."""

import ctypes
from pathlib import Path

import torch

from compilecheck.worker.patches import Patches

_REGISTRY = "_ZN3c104impl26device_guard_impl_registryE"  # one pointer for each type of device
_CPU, _CUDA = 0, 1


def install(patches: Patches) -> None:
    """Such a method first makes its tensor's device the current one. The CPU's way of doing so does nothing."""
    if hasattr(torch._C, "_ensureCUDADeviceGuardSet"):
        return
    guards = (ctypes.c_void_p * 2).in_dll(
        ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libc10.so")), _REGISTRY
    )
    patches.callback(guards.__setitem__, _CUDA, guards[_CUDA])
    guards[_CUDA] = guards[_CPU]
