"""Has the kernel refuse every write outside some folders, whatever the tracer does."""

import contextlib
import os
import struct
from collections.abc import Iterable

from compilecheck.worker.view.kernel import system_call

_ASK_VERSION, _BENEATH = 1, 1
_WRITE_FILE, _MAKE_DEVICE, _MOVE, _TRUNCATE = 1 << 1, 1 << 6, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = 0x1FF0


def allow_writes_only_in(folders: Iterable[str], device_folders: Iterable[str]) -> None:
    """For this thread, and all that it starts from now on. It does nothing on a kernel before 5.19."""
    try:
        version = system_call("landlock_create_ruleset", 0, 0, _ASK_VERSION)
    except OSError:
        return
    if version < 2:  # it forbids every move between folders, even in those that it allows
        return
    write = _WRITE_FILE | _TRUNCATE if version > 2 else _WRITE_FILE
    everything = write | _REMOVE_AND_MAKE | _MOVE
    rights = dict.fromkeys(device_folders, write | _MAKE_DEVICE) | dict.fromkeys(folders, everything)
    with contextlib.ExitStack() as stack:
        rules = system_call("landlock_create_ruleset", struct.pack("Q", everything), 8, 0)
        stack.callback(os.close, rules)
        for folder in filter(os.path.isdir, rights):
            stack.callback(os.close, fd := os.open(folder, os.O_PATH))
            system_call("landlock_add_rule", rules, _BENEATH, struct.pack("=Qi", rights[folder], fd), 0)
        system_call("landlock_restrict_self", rules, 0)
