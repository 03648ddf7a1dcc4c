"""CUDA's streams and events, over torch's general ones. Work is done when it is issued, so none has to wait."""

import time
from typing import Any

import torch

from compilecheck.worker.devices.card.answers import provide
from compilecheck.worker.patches import Patches


class Stream(torch.Stream):
    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> Any:
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, torch.device("cuda", torch.cuda._get_device_index(device, optional=True)))

    def __init__(self, device: Any = None, priority: int = 0, **identity: int) -> None:
        self.priority = priority

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def record_event(self, event: Any = None) -> Any:
        event = Event() if event is None else event
        event.record(self)
        return event


class Event(torch.Event):
    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, external: bool = False
    ) -> Any:
        return super().__new__(cls, "cuda", enable_timing=enable_timing)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._seconds = 0.0

    @property
    def cuda_event(self) -> int:
        return self.event_id

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()
        super().record(torch.cuda.current_stream() if stream is None else stream)

    def elapsed_time(self, end_event: "Event") -> float:
        return (end_event._seconds - self._seconds) * 1000


def install(patches: Patches) -> None:
    for kind in (Stream, Event):
        kind.__module__ = torch.cuda.streams.__name__  # by which Dynamo and pickle know it
        for module in (torch.cuda, torch.cuda.streams):
            patches.set(module, kind.__name__, kind)
    cuda = int(torch._C._autograd.DeviceType.CUDA)

    def raw_stream(index: int) -> int:
        return torch._C._accelerator_getStream(index).stream_id

    def select(**identity: int) -> None:
        torch._C._accelerator_setStream(torch.Stream(**identity))

    provide(patches, torch._C, "_cuda_getCurrentRawStream", raw_stream)
    provide(patches, torch._C, "_cuda_getCurrentStream", lambda index: (raw_stream(index), index, cuda))
    provide(patches, torch._C, "_cuda_getDefaultStream", lambda index: (0, index, cuda))
    provide(patches, torch._C, "_cuda_setStream", select)
