"""Has the kernel refuse every access outside some folders, whatever the tracer does."""

import contextlib
import os
import struct
from collections.abc import Iterable, Mapping

from compilecheck.worker.view.kernel import system_call

_ASK_VERSION, _BENEATH = 1, 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _LIST = 1, 1 << 1, 1 << 2, 1 << 3
_MAKE_DEVICE, _MAKE_DISK, _MOVE, _TRUNCATE = 1 << 6, 1 << 11, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = 0x1FF0
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE  # the other rights are for folders
_OWN_SOCKETS_AND_SIGNALS, _SCOPES_FROM = 3, 6

READ = _EXECUTE | _READ_FILE | _LIST
USE = READ | _WRITE_FILE | _TRUNCATE
OWN = (USE | _REMOVE_AND_MAKE | _MOVE) & ~(_MAKE_DEVICE | _MAKE_DISK)


def version() -> int:
    try:
        return system_call("landlock_create_ruleset", 0, 0, _ASK_VERSION)
    except OSError:
        return 0


def allow_writes_only_in(folders: Iterable[str], device_folders: Iterable[str]) -> None:
    """For this thread, and all that it starts from now on. It does nothing on a kernel before 5.19."""
    if version() < 2:  # it forbids every move between folders, even in those that it allows
        return
    write = _WRITE_FILE | _TRUNCATE if version() > 2 else _WRITE_FILE
    everything = write | _REMOVE_AND_MAKE | _MOVE
    _restrict(everything, dict.fromkeys(device_folders, write | _MAKE_DEVICE) | dict.fromkeys(folders, everything), 0)


def allow_only(rights: Mapping[str, int]) -> None:
    """Reads too. From Linux 6.12, no signal leaves either. Raises OSError before 6.2."""
    scopes = _OWN_SOCKETS_AND_SIGNALS if version() >= _SCOPES_FROM else 0
    _restrict(OWN | _MAKE_DEVICE | _MAKE_DISK, rights, scopes)


def _restrict(handled: int, rights: Mapping[str, int], scopes: int) -> None:
    attributes = struct.pack("QQQ", handled, 0, scopes)  # an older kernel accepts the fields that it lacks as zeros
    with contextlib.ExitStack() as stack:
        rules = system_call("landlock_create_ruleset", attributes, len(attributes), 0)
        stack.callback(os.close, rules)
        for path in filter(os.path.exists, rights):
            allowed = rights[path] if os.path.isdir(path) else rights[path] & _OF_FILES
            stack.callback(os.close, fd := os.open(path, os.O_PATH))
            system_call("landlock_add_rule", rules, _BENEATH, struct.pack("=Qi", allowed, fd), 0)
        system_call("landlock_restrict_self", rules, 0)
