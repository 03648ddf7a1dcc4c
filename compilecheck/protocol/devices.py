"""The kinds of device. Other code asks what a device can do, never which one it is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from compilecheck.protocol.messages import Message

Card = Mapping[str, int | str]  # the properties of a GPU, under torch's names for them


@dataclass(frozen=True)
class Device(Message):
    name: ClassVar[Literal["cpu", "cuda", "profile"]]
    generates_cuda: ClassVar[bool] = False
    takes_gpu: ClassVar[bool] = False
    emulated: ClassVar[bool] = False  # CPU tensors stand for CUDA ones, so plain `python` cannot repeat a trial
    tuning_modes: ClassVar[tuple[str, ...]] = ()  # those of torch.compile that time kernels, or replay CUDA graphs
    variables: ClassVar[Mapping[str, str]] = {"CUDA_VISIBLE_DEVICES": ""}  # for the worker's environment


@dataclass(frozen=True)
class Cpu(Device):
    name = "cpu"
    tuning_modes = ("max-autotune",)


@dataclass(frozen=True)
class Gpu(Device):
    name = "cuda"
    generates_cuda = True
    takes_gpu = True
    tuning_modes = ("reduce-overhead", "max-autotune")
    variables = {}


@dataclass(frozen=True)
class GpuProfile(Device):
    card: Card = field(hash=False)

    name = "profile"
    generates_cuda = True
    emulated = True
    # Line tables serve a debugger or a profiler, and no cubin is ever loaded.
    variables = {"CUDA_VISIBLE_DEVICES": "", "TRITON_DISABLE_LINE_INFO": "1"}
