"""What this machine has: cores, memory and GPUs. Nothing here imports torch."""

import functools
import os
import re
import subprocess
import sys
from dataclasses import dataclass

import psutil

from compilecheck import cgroups
from compilecheck.errors import NoVerdict

TRIAL_BYTES = 1500 << 20  # a trial with its C++ compiler
GPU_TRIAL_MIB = 3072  # a CUDA context, Triton's scratch space and a small model


@dataclass(frozen=True)
class VisibleGpu:
    id: str  # as CUDA_VISIBLE_DEVICES names it
    free_mib: int
    capability: float | None = None

    @property
    def slots(self) -> int:
        return max(1, self.free_mib // GPU_TRIAL_MIB)


def require_linux() -> None:
    if sys.platform != "linux":
        raise NoVerdict(
            "Trials run only on Linux. Use a Linux container or machine. "
            "The commands classify, report and compare work here too."
        )


def cores() -> int:
    allowed = len(os.sched_getaffinity(0))
    return min(allowed, cgroups.cores() or allowed)


def memory() -> int:
    """The bytes that are free, on the machine and within this job's limit."""
    available, within_limit = psutil.virtual_memory().available, cgroups.free_memory()
    return available if within_limit is None else min(available, within_limit)


def default_jobs() -> int:
    return max(1, min(cores(), memory() // TRIAL_BYTES))


def _nvidia_smi(*args: str) -> str:
    try:
        done = subprocess.run(["nvidia-smi", *args], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout if done.returncode == 0 else ""


@functools.cache
def gpus() -> list[VisibleGpu]:
    """The visible ones, in CUDA_VISIBLE_DEVICES's order if it is set."""
    listing = _nvidia_smi("--query-gpu=index,uuid,memory.free,compute_cap", "--format=csv,noheader,nounits")
    rows = [[part.strip() for part in line.split(",")] for line in listing.splitlines() if line.count(",") == 3]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    found = []
    for name in [row[0] for row in rows] if visible is None else visible.split(","):
        name = name.strip()
        row = next((row for row in rows if name and (row[0] == name or row[1].startswith(name))), None)
        if row is None and not (rows and name.startswith("MIG-")):
            break  # CUDA stops at the first name that it does not know
        _, uuid, free, capability = row or [""] * 4  # a MIG slice has no row, and a card may answer "[N/A]"
        found.append(
            VisibleGpu(
                uuid if visible is None else name,  # CUDA and nvidia-smi may number the cards differently
                int(free) if free.isdigit() else 0,
                float(capability) if capability[:1].isdigit() else None,
            )
        )
    return found


def cuda_driver_version() -> tuple[int, int] | None:
    found = re.search(r"CUDA (?:UMD )?Version: +(\d+)\.(\d+)", _nvidia_smi())  # "UMD" from driver 610
    return (int(found[1]), int(found[2])) if found else None
