"""Keeps a stranger's code from the network, and from all files but the software that it runs on.

There are two layers, and neither has a way back. `close` holds the whole worker, so that a program gains nothing by
misleading its tracer or its monitor, which act for it. `tighten` takes from a trial what only those two need.
The controller has already left the user's variables out, because a fork would carry them in its memory.
"""

import ctypes
import glob
import importlib.util
import os
import shutil
import struct
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from compilecheck.protocol.jobs import Seal
from compilecheck.worker.view import filters, kernel, landlock, layout

# A whole prefix will not do: people keep projects in /usr/src, and tokens in an environment's own folder.
_IN_A_PREFIX = [
    "bin",
    "sbin",
    "lib",
    "lib32",
    "lib64",
    "libexec",
    "include",
    "share",
    "pyvenv.cfg",
    "*-linux-gnu",
    "targets",
    "nvvm",
]
_SYSTEM = ["/sys", "/nix/store", "/gnu/store", "/opt/rocm*", "/etc/ld.so.*", "/etc/python3*", "/etc/ssl/openssl.cnf"]
_SYSTEM += [f"/etc/{name}" for name in ["localtime", "os-release", "mime.types", "nsswitch.conf", "passwd", "group"]]
_DEVICES = [f"/dev/{name}" for name in ["null", "zero", "full", "random", "urandom", "nvidia*", "dxg", "dri", "kfd"]]
_SEARCH_PATHS = ("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_CAPABILITIES_VERSION = 0x20080522

_rights: dict[str, int] = {}  # empty unless this worker is sealed


def is_closed() -> bool:
    return bool(_rights)


def close(seal: Seal, scratch: str) -> None:
    """For this process, and all that it starts. Raises OSError if the machine cannot do it."""
    if not kernel.IS_SUPPORTED:
        raise OSError(f"{os.uname().machine} processors are not supported")
    own = [scratch, *seal.writable]
    if os.access(layout.SHARED_MEMORY, os.W_OK):
        own.append(layout.memory_stores_of(scratch))
    for folder in own:
        os.makedirs(folder, 0o700, exist_ok=True)
    _rights.update(dict.fromkeys([*_software(seal.private), *seal.readable], landlock.READ))
    _rights.update(dict.fromkeys(_matching(_DEVICES), landlock.USE) | dict.fromkeys(own, landlock.OWN))
    os.chdir(scratch)
    filters.give_up_new_privileges()
    _give_up_capabilities()
    landlock.allow_only(_rights | {"/proc": landlock.USE})
    filters.seal_worker()


def tighten() -> None:
    """The trial can no longer connect to any socket, or read the command lines of other processes."""
    if len(os.listdir("/proc/self/task")) > 1:  # both locks hold only for the thread that sets them
        raise OSError("a trial that has several threads cannot be sealed")
    general = [each.path for each in os.scandir("/proc") if not (each.name.isdigit() or each.is_symlink())]
    landlock.allow_only(_rights | dict.fromkeys(general, landlock.READ) | {"/proc/self": landlock.USE})
    filters.seal_trial()


def _software(private: Sequence[str]) -> list[str]:
    """Python, its packages, the compilers, and the bytecode of these. No folder that holds a private one."""
    folders = [*_matching(_SYSTEM), *_packages(), str(Path(__file__).parents[2])]
    folders += _matching([f"{glob.escape(prefix)}/{part}" for prefix in _prefixes(private) for part in _IN_A_PREFIX])
    folders += [each for name in _SEARCH_PATHS for each in os.environ.get(name, "").split(":") if os.path.isabs(each)]
    folders = [each for each in folders if not any(Path(own).is_relative_to(Path(each).resolve()) for own in private)]
    return folders + [sys.pycache_prefix + each for each in folders if sys.pycache_prefix]


def _prefixes(private: Sequence[str]) -> set[str]:
    compilers = (shutil.which(name) for name in (os.environ.get("CXX", "g++"), os.environ.get("CC", "gcc"), "nvcc"))
    programs = [Path(each) for each in (sys.executable, *compilers) if each]
    found = {str(path.parent.parent) for each in programs for path in (each, each.resolve())}
    found |= {os.environ.get("CUDA_HOME") or "/usr/local/cuda", "/usr", "/usr/local"}
    return (found - set(private)) | {"/", sys.prefix, sys.base_prefix}


def _packages() -> Iterator[str]:
    """An editable install is the user's own project, unless it is torch or Triton."""
    for site in filter(os.path.isdir, sys.path):
        if os.path.basename(site) in ("site-packages", "dist-packages"):
            yield site
            # In another build of torch, the user's packages are links.
            yield from (each.path for each in os.scandir(site) if each.is_symlink())
    for name in ("torch", "torchgen", "functorch", "triton"):
        if spec := importlib.util.find_spec(name):
            yield from spec.submodule_search_locations or ()


def _matching(patterns: list[str]) -> list[str]:
    return [path for pattern in patterns for path in glob.glob(pattern)]


def _give_up_capabilities() -> None:
    """With them, root could read the variables of other processes, or the disk itself."""
    if kernel.libc.capset(struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24)) < 0:
        raise kernel.error(ctypes.get_errno())
