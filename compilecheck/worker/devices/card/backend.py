"""Builds and loads the native part of the card, once for each torch build."""

import ctypes
import fcntl
import hashlib
import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

import torch

# As in native/backend.cpp.
STAND_IN_KEY = "TESTING_ONLY_GenericWrapper"
RECORDER_KEY = "TESTING_ONLY_GenericMode"

_SOURCES = Path(__file__).with_name("native")
_RESULTS = {
    "card_operator_calls": ctypes.c_int64,
    "card_memory_used": ctypes.c_int64,
    "card_memory_peak": ctypes.c_int64,
    "card_refusal": ctypes.c_char_p,
    "card_resize": ctypes.c_bool,
}


def load(toolchain: Path) -> Any:
    native = ctypes.PyDLL(str(_built(toolchain)))
    for name, kind in _RESULTS.items():
        getattr(native, name).restype = kind
    return native


def _built(toolchain: Path) -> Path:
    sources = b"".join(each.read_bytes() for each in sorted(_SOURCES.iterdir()))
    library = toolchain / f"card-{_digest(sources + f'{torch.__version__} {torch.version.git_version}'.encode())}.so"
    seal = library.with_suffix(".seal")
    toolchain.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (library.exists() and seal.exists() and seal.read_bytes() == _digest(library.read_bytes()).encode()):
            library.unlink(missing_ok=True)
            _compile(library)
            seal.write_text(_digest(library.read_bytes()))
    return library


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _compile(library: Path) -> None:
    from torch.utils.cpp_extension import include_paths, library_paths

    command = [
        *shlex.split(os.environ.get("CXX", "g++")),
        *("-std=c++2a", "-w", "-shared", "-fPIC", "-fvisibility=hidden"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}",
        *(f"-I{folder}" for folder in include_paths()),
        *(f"-L{folder}" for folder in library_paths()),
        *(str(_SOURCES / "backend.cpp"), "-o", str(library)),
        *("-lc10", "-ltorch_cpu", "-ldl", "-pthread"),
    ]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        first = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr.strip())
        raise RuntimeError(f"the C++ compiler could not build the simulated GPU for this torch: {first}")
