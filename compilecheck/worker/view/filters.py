"""The seccomp filters. Two choose the system calls that stop for the tracer, and two seal a stranger's code.

A stop costs about 25 microseconds, and importing torch looks at files 20,000 times. So a trial starts with the filter
for writes alone, and gets the one for reads when its view first differs from the real files.
"""

import ctypes
import errno
import functools
import os
import socket
import struct

from compilecheck.worker.view import kernel
from compilecheck.worker.view.calls import READS, WRITES
from compilecheck.worker.view.kernel import NUMBERS

SET_FILTER = 1
MARK = 0x636F6D70  # `getpriority` accepts this only under the filter. join.c and sitecustomize.py ask too

_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_ALLOW, _STOP, _FAIL = 0x7FFF0000, 0x7FF00000, 0x50000
_SUCCEED = _FAIL  # with the error number 0
_NUMBER_AT, _PROCESSOR_AT, _ARGUMENTS_AT = 0, 4, 16
_KEEP_SPECULATION = 4
_SET_DUMPABLE, _SET_NO_NEW_PRIVILEGES = 4, 38
_SET_FILE_FLAGS = (0x40086602, 0x401C5820)  # `chattr` needs only a descriptor that was opened for reading
_KEEP_BITS, _TYPE_OF_SOCKET = 0x54, 0xF
# Landlock covers none of these.
_CHANGE_ATTRIBUTES = [
    "chmod",
    "fchmod",
    "fchmodat",
    "chown",
    "fchown",
    "fchownat",
    "lchown",
    "utime",
    "utimes",
    "utimensat",
    "futimesat",
    "setxattr",
    "fsetxattr",
    "lsetxattr",
    "removexattr",
    "fremovexattr",
    "lremovexattr",
]
_REACH_OUTSIDE = [
    "add_key",
    "request_key",
    "keyctl",
    "shmget",
    "shmat",
    "shmctl",
    "msgget",
    "msgsnd",
    "msgrcv",
    "msgctl",
    "semget",
    "semop",
    "semtimedop",
    "semctl",
    "mq_open",
    "mq_unlink",
    "inotify_add_watch",
    "fanotify_init",
    "perf_event_open",
    "bpf",
    "syslog",
]


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


def _always(name: str, action: int) -> bytes:
    return _step(_IF_EQUAL, NUMBERS[name], 0, 1) + _step(_RETURN, action) if name in NUMBERS else b""


def _when(name: str, argument: int, test: int, value: int, action: int) -> bytes:
    if name not in NUMBERS:
        return b""
    steps = [
        _step(_IF_EQUAL, NUMBERS[name], 0, 4),
        _step(_LOAD, _ARGUMENTS_AT + 8 * argument),
        _step(test, value, 0, 1),
        _step(_RETURN, action),
        _step(_LOAD, _NUMBER_AT),
    ]
    return b"".join(steps)


def _only_known_calls() -> bytes:
    missing = _FAIL | errno.ENOSYS  # programs then use the older calls
    steps = [
        _step(_LOAD, _PROCESSOR_AT),
        _step(_IF_EQUAL, kernel.PROCESSOR.audit_id, 1, 0),
        _step(_RETURN, missing),
        _step(_LOAD, _NUMBER_AT),
        _step(_IF_ABOVE, kernel.NEWEST_KNOWN, 0, 1),
        _step(_RETURN, missing),
        _always("openat2", missing),
        _always("io_uring_setup", missing),
    ]
    return b"".join(steps)


def for_writes() -> bytes:
    steps = [
        _only_known_calls(),
        _when("open", 1, _IF_ANY_BIT, kernel.OPENS_TO_WRITE, _STOP),
        _when("openat", 2, _IF_ANY_BIT, kernel.OPENS_TO_WRITE, _STOP),
        *(_always(name, _STOP) for name in WRITES),
        *(_when("ioctl", 1, _IF_EQUAL, request, _FAIL | errno.EOPNOTSUPP) for request in _SET_FILE_FLAGS),
        _when("prctl", 0, _IF_EQUAL, _SET_DUMPABLE, _SUCCEED),  # or the tracer could not read the program's paths
        _when("getpriority", 0, _IF_EQUAL, MARK, _SUCCEED),
        _step(_RETURN, _ALLOW),
    ]
    return b"".join(steps)


@functools.cache
def for_reads() -> bytes:
    steps = [
        _step(_LOAD, _NUMBER_AT),
        _when("newfstatat", 3, _IF_ANY_BIT, kernel.AT_EMPTY_PATH, _ALLOW),  # this is how libc spells `fstat`
        _when("statx", 2, _IF_ANY_BIT, kernel.AT_EMPTY_PATH, _ALLOW),
        *(_always(name, _STOP) for name in READS),
        _step(_RETURN, _ALLOW),
    ]
    return b"".join(steps)


def header(steps: bytes, address: int) -> bytes:
    return struct.pack("HP", len(steps) // 8, address)


@functools.cache
def flags() -> int:
    """Before Linux 5.16, a filter slows the processor down unless it asks not to. Not every kernel knows the flag."""
    try:
        kernel.system_call("seccomp", SET_FILTER, _KEEP_SPECULATION, 0)
    except OSError as error:
        if error.errno == errno.EFAULT:
            return _KEEP_SPECULATION
    return 0


def give_up_new_privileges() -> None:
    """Both seccomp and Landlock ask this of an ordinary user."""
    kernel.system_call("prctl", _SET_NO_NEW_PRIVILEGES, 1)


def stop_writes() -> None:
    """For this thread, and all that it starts from now on."""
    _install(for_writes())
    os.getpriority(MARK, 0)


def seal_worker() -> None:
    """No socket but a Unix one that needs a connection, and nothing else that reaches past Landlock."""
    steps = [
        _only_known_calls(),
        *(_only_unix_streams(name) for name in ("socket", "socketpair")),
        *(_always(name, _SUCCEED) for name in _CHANGE_ATTRIBUTES),  # without effect: linkers and copies must go on
        *(_always(name, _FAIL | errno.EACCES) for name in _REACH_OUTSIDE),
        *(_when("ioctl", 1, _IF_EQUAL, request, _FAIL | errno.EOPNOTSUPP) for request in _SET_FILE_FLAGS),
        _step(_RETURN, _ALLOW),
    ]
    _install(b"".join(steps))


def seal_trial() -> None:
    """A filter cannot read an address, so it allows none. CUDA's driver has to make a socket, and listen on it."""
    steps = [_always(name, _FAIL | errno.EACCES) for name in ("connect", "accept", "accept4")]
    _install(b"".join([_step(_LOAD, _NUMBER_AT), *steps, _step(_RETURN, _ALLOW)]))


def _only_unix_streams(name: str) -> bytes:
    steps = [
        _step(_IF_EQUAL, NUMBERS[name], 0, 8),
        _step(_LOAD, _ARGUMENTS_AT),
        _step(_IF_EQUAL, socket.AF_UNIX, 0, 4),
        _step(_LOAD, _ARGUMENTS_AT + 8),
        _step(_KEEP_BITS, _TYPE_OF_SOCKET),
        _step(_IF_EQUAL, socket.SOCK_STREAM, 2, 0),
        _step(_IF_EQUAL, socket.SOCK_SEQPACKET, 1, 0),
        _step(_RETURN, _FAIL | errno.EACCES),
        _step(_RETURN, _ALLOW),
    ]
    return b"".join(steps)


def _install(text: bytes) -> None:
    steps = ctypes.create_string_buffer(text)
    kernel.system_call("seccomp", SET_FILTER, flags(), header(text, ctypes.addressof(steps)))
