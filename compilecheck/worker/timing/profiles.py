"""Runs a call under torch's profiler, apart from the timing, for its peak memory and its costliest kernels."""

import itertools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from compilecheck.worker.hooks import kernel_labels
from compilecheck.worker.patches import Patches

_RUNS, _KERNELS = 3, 5
_OVERHEAD = re.compile(r"Torch-Compiled Region|TorchDynamo|## Call |Pregraph|AOTDispatcher|CompiledFunction|autograd::")


@dataclass
class Profile:
    peak: int | None = None  # bytes, beyond what was allocated before the call
    kernels: dict[str, float] = field(default_factory=dict)


def measure(step: Callable[[], object], on_gpu: bool) -> Profile:
    try:
        with Patches() as patches:
            kernel_labels.install(patches)
            runs = [_run(step, on_gpu) for _ in range(_RUNS)]
    except Exception:  # the program may have a profiler of its own running, and the ratio stands without this
        return Profile()
    # Whatever else the machine does only adds time, so each kernel's fastest run is its truest.
    least = Counter({name: min(times[name] for _, times in runs) for name in runs[0][1]})
    shares = {name: round(own / (least.total() or 1), 2) for name, own in least.most_common(_KERNELS)}
    return Profile(runs[-1][0], {name: share for name, share in shares.items() if share})


def _run(step: Callable[[], object], on_gpu: bool) -> tuple[int, Counter[str]]:
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA] if on_gpu else [ProfilerActivity.CPU]
    with profile(activities=activities, profile_memory=True) as profiled:
        step()
    device = DeviceType.CUDA if on_gpu else DeviceType.CPU
    events = sorted(profiled.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    changes = [event.nbytes() for event in events if event.name() == "[memory]" and event.device_type() == device]
    times: Counter[str] = Counter()
    for event in profiled.events():
        if event.device_type == device and event.name != "[memory]" and not (on_gpu and event.is_user_annotation):
            times[_label(event)] += event.self_device_time_total if on_gpu else event.self_cpu_time_total
    return max(itertools.accumulate(changes, initial=0)), times


def _label(event: Any) -> str:
    """An operator answers for those that it calls."""
    while event.cpu_parent and event.cpu_parent.name.startswith("aten::"):
        event = event.cpu_parent
    return "guards and wrappers" if _OVERHEAD.match(event.name) else event.name
