"""The controller's part in sealing a worker for a stranger's code. `worker/process/seal.py` has the kernel's part."""

import contextlib
import ctypes
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from compilecheck import privacy

_ASK_LANDLOCK, _FOR_ITS_VERSION, _NEEDED_VERSION = 444, 1, 3
# Only what finds and tunes Python, torch, the compilers and the GPU.
_NAMES = {"PATH", "LANG", "TZ", "CC", "CXX", "CPATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "ATEN_CPU_CAPABILITY"}
_NAMES |= {"C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"}
_STARTS = ("LC_", "PYTHON", "TORCH", "PYTORCH_", "TRITON_", "CUDA_", "CUBLAS_", "OMP_", "GOMP_", "MKL_", "OPENBLAS_")


def is_possible() -> bool:
    if os.uname().machine not in ("x86_64", "aarch64"):
        return False
    return ctypes.CDLL(None).syscall(*map(ctypes.c_long, (_ASK_LANDLOCK, 0, 0, _FOR_ITS_VERSION))) >= _NEEDED_VERSION


def variables(users: Mapping[str, str], scratch: str) -> dict[str, str]:
    wanted = {name: value for name, value in users.items() if name in _NAMES or name.startswith(_STARTS)}
    kept = {
        name: value
        for name, value in wanted.items()
        if not privacy.is_secret(name, value) and privacy.hide(value) == value
    }
    # Without the last, the hub's client would try the network again and again before it gave up.
    return kept | {"HOME": scratch, "USER": "stranger", "HF_HUB_OFFLINE": "1"}


def borrow_toolchain(shared: Path, own: str) -> None:
    """Links to its files. Later runs load code from the shared folder, so a stranger may only read there."""
    with contextlib.suppress(FileNotFoundError, shutil.Error):  # what is missing is built again
        shutil.copytree(shared, own, copy_function=os.symlink, ignore=shutil.ignore_patterns("*.lock"))
