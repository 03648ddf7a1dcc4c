"""Waits, in a process that has imported torch, for the first sign that it compiles.

Observing takes an import of the whole compiler, which a launcher or a data loader should not pay for.
"""

import contextlib
import functools
import os
import sys
import threading
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compilecheck.protocol import messages
from compilecheck.protocol.jobs import Assignment, Job
from compilecheck.protocol.probes import Setup
from compilecheck.worker.channel import ASSIGNMENT_FILE

if TYPE_CHECKING:
    from compilecheck.worker.attach.import_hook import ImportHook

# Each launcher sets some of these. Lightning's sets no RANK.
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
# The last is where every other way into Inductor ends up.
_ENTRIES = {
    "torch": ("compile",),
    "torch.export": ("export",),
    "torch._inductor": ("aoti_compile_and_package", "aoti_load_package"),
    "torch._inductor.compile_fx": ("compile_fx",),
}


class _Trigger:
    """Stands where one of torch's functions was, until any of them is called."""

    def __init__(self, module: Any, name: str, fire: Callable[[], None]) -> None:
        functools.update_wrapper(self, getattr(module, name))
        self._module, self._name, self._fire = module, name, fire

    # A property leaves no frame of ours between the caller and the route, which looks at who calls.
    @property
    def __call__(self) -> Callable[..., Any]:
        self._fire()
        return getattr(self._module, self._name)


def arm(folder: str, imports: "ImportHook") -> None:
    assignment = messages.decode(Path(folder, ASSIGNMENT_FILE).read_bytes(), Assignment)
    assert isinstance(assignment.task, Job)
    restore, lock, fired = contextlib.ExitStack(), threading.RLock(), threading.Event()

    def fire() -> None:
        with lock:
            if fired.is_set():
                return
            fired.set()
            restore.close()
            from compilecheck.worker.attach import joining

            joining.join(assignment, folder)

    def set_triggers(module: Any) -> None:
        if fired.is_set():
            return
        for name in _ENTRIES[module.__name__]:
            restore.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, _Trigger(module, name, fire))

    process = sys.modules["multiprocessing"].current_process().name
    sys.modules["torch"].manual_seed(assignment.task.seed + seed_offset(os.environ, process))
    # The program's first tensor must already find its device, and a workaround is pasted at its top.
    job = assignment.task
    if job.redirects_cuda or job.device.emulated or any(isinstance(probe, Setup) for probe in job.probes):
        fire()
    for name in _ENTRIES:
        imports.after(name, set_triggers)


def seed_offset(variables: Mapping[str, str], process: str) -> int:
    """Ranks and workers that drew the same numbers would be another program. The first rank's offset is 0."""
    identity = [f"{name}={variables[name]}" for name in _RANK_VARIABLES if variables.get(name, "0") != "0"]
    if process != "MainProcess":
        identity.append(process)
    return zlib.crc32(" ".join(identity).encode())
