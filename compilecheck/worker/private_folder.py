"""Gives this process, and all that it starts, a view of some folders in which its writes are its own.

The view is an overlay in a mount namespace. The paths stay the same, and nothing is copied until it is written.
"""

import contextlib
import ctypes
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from compilecheck.protocol.jobs import PrivateFolders

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_GONE = (FileNotFoundError, NotADirectoryError)  # another run may remove its own folder at any moment
_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *args: str | int | None) -> None:
    if getattr(_libc, function)(*(os.fsencode(each) if isinstance(each, str) else each for each in args)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@functools.cache
def leave_shared_mounts() -> None:
    """Only a process with one thread can do this, so a new interpreter does it before it imports torch."""
    user, group = os.geteuid(), os.getegid()
    try:
        _call("unshare", _NEW_MOUNTS)
    except PermissionError:  # not root; in a namespace of its own, any user may mount
        _call("unshare", _NEW_USERS | _NEW_MOUNTS)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
    _call("mount", None, "/", None, _RECURSIVE | _SLAVE, None)


def enter(private: PrivateFolders, scratch: str, ours: Sequence[Path]) -> None:
    """The writes go into `scratch`. Those of `ours` that lie in a private folder stay real. Raises OSError."""
    folders = [Path(each).resolve() for each in dict.fromkeys(private.folders) if os.path.isdir(each)]
    leave_shared_mounts()
    kept = {}
    for each in ours:
        with contextlib.suppress(*_GONE):
            kept[Path(each).resolve()] = os.open(each, os.O_PATH | os.O_DIRECTORY)
    covered: list[Path] = []
    for folder in folders:
        if not any(other in folder.parents for other in covered):
            with contextlib.suppress(*[OSError] * bool(covered)):  # only the working folder is promised
                _cover(folder, scratch)
                covered.append(folder)
    for path, fd in kept.items():
        if any(folder in path.parents for folder in covered):
            with contextlib.suppress(*_GONE):
                _call("mount", f"/proc/self/fd/{fd}", str(path), None, _BIND, None)
        os.close(fd)
    os.chdir(os.getcwd())  # the old working folder lies under the overlay
    for path in map(Path, private.hidden):
        if any(folder in path.parents for folder in covered):  # never remove anything real
            with contextlib.suppress(OSError):
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def _cover(folder: Path, scratch: str) -> None:
    if inside := next((point for point in _mount_points() if folder in point.parents), None):
        raise OSError(f"another file system is mounted at {inside}")
    layers = tempfile.mkdtemp(dir=scratch)
    try:
        _mount_overlay(folder, layers)
    except OSError:  # a container's own overlay cannot hold the upper layer, but memory can
        _call("mount", "tmpfs", layers, "tmpfs", 0, None)
        _mount_overlay(folder, layers)


def _mount_overlay(folder: Path, layers: str) -> None:
    paths = {"lowerdir": folder, "upperdir": Path(layers, "upper"), "workdir": Path(layers, "work")}
    for name in ("upperdir", "workdir"):
        paths[name].mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:
        # By descriptor, since a path may hold the commas and colons that separate the options.
        fds = {name: os.open(path, os.O_PATH) for name, path in paths.items()}
        for fd in fds.values():
            stack.callback(os.close, fd)
        options = ",".join(f"{name}=/proc/self/fd/{fd}" for name, fd in fds.items())
        _call("mount", "overlay", str(folder), "overlay", 0, f"{options},userxattr")
        # The kernel leaves it so that only root could remove it. Its path may lie under the overlay by now.
        os.chmod("work", 0o700, dir_fd=fds["workdir"])


def _mount_points() -> list[Path]:
    escaped = (line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return [Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), each))) for each in escaped]


def obstacle(folder: str, scratch: str) -> str | None:
    """Why this machine cannot keep a trial's writes out of the folder, if it cannot. It ruins this process's view."""
    try:
        enter(PrivateFolders([folder]), scratch, [Path(scratch)])
        if os.access(folder, os.W_OK):
            tempfile.mkstemp(dir=folder)
    except OSError as error:
        return error.strerror or str(error)
    return None
