"""The numbers of system calls and the layout of registers, for each kind of processor."""

import ctypes
import os
from typing import NamedTuple


class Processor(NamedTuple):
    audit_id: int
    column: int  # in the table of numbers
    register_count: int
    number: int  # this and the next four are positions among the registers
    result: int
    arguments: tuple[int, ...]
    instruction: int
    stack: int
    instruction_bytes: int
    mode_in_stat: int


X86_64 = Processor(0xC000003E, 0, 27, 15, 10, (14, 13, 12, 7, 9, 8), 16, 19, 2, 24)
ARM64 = Processor(0xC00000B7, 1, 34, 8, 0, (0, 1, 2, 3, 4, 5), 32, 31, 4, 16)
IS_SUPPORTED = os.uname().machine in ("x86_64", "aarch64")
PROCESSOR = ARM64 if os.uname().machine == "aarch64" else X86_64

NEWEST_KNOWN = 451  # later calls, which may write, are answered as an older kernel would
_TABLE = {
    "accept": (43, 202),
    "accept4": (288, 242),
    "access": (21, None),
    "acct": (163, 89),
    "add_key": (248, 217),
    "bind": (49, 200),
    "bpf": (321, 280),
    "chdir": (80, 49),
    "chmod": (90, None),
    "chown": (92, None),
    "chroot": (161, 51),
    "connect": (42, 203),
    "creat": (85, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "fanotify_init": (300, 262),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "fremovexattr": (199, 16),
    "fsetxattr": (190, 7),
    "futimesat": (261, None),
    "getcwd": (79, 17),
    "getdents64": (217, 61),
    "getpriority": (140, 141),
    "getxattr": (191, 8),
    "inotify_add_watch": (254, 27),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "landlock_add_rule": (445, 445),
    "landlock_create_ruleset": (444, 444),
    "landlock_restrict_self": (446, 446),
    "lchown": (94, None),
    "lgetxattr": (192, 9),
    "link": (86, None),
    "linkat": (265, 37),
    "listxattr": (194, 11),
    "llistxattr": (195, 12),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "lstat": (6, None),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "mount": (165, 40),
    "mount_setattr": (442, 442),
    "move_mount": (429, 429),
    "mq_open": (240, 180),
    "mq_unlink": (241, 181),
    "msgctl": (71, 187),
    "msgget": (68, 186),
    "msgrcv": (70, 188),
    "msgsnd": (69, 189),
    "newfstatat": (262, 79),
    "open": (2, None),
    "open_by_handle_at": (304, 265),
    "openat": (257, 56),
    "openat2": (437, 437),
    "perf_event_open": (298, 241),
    "pivot_root": (155, 41),
    "prctl": (157, 167),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "removexattr": (197, 14),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "request_key": (249, 218),
    "rmdir": (84, None),
    "seccomp": (317, 277),
    "semctl": (66, 191),
    "semget": (64, 190),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "setns": (308, 268),
    "setxattr": (188, 5),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "shmget": (29, 194),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "stat": (4, None),
    "statfs": (137, 43),
    "statx": (332, 291),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "syslog": (103, 116),
    "truncate": (76, 45),
    "umount2": (166, 39),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
}
NUMBERS = {name: number for name, row in _TABLE.items() if (number := row[PROCESSOR.column]) is not None}

AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = -100, 0x100, 0x200, 0x400, 0x1000
OPENS_TO_WRITE = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

libc = ctypes.CDLL(None, use_errno=True)


def error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def system_call(name: str, *arguments: int | bytes) -> int:
    padded = [*arguments, 0, 0, 0, 0, 0, 0][:6]
    words = [each if isinstance(each, bytes) else ctypes.c_long(each) for each in padded]
    if (result := libc.syscall(ctypes.c_long(NUMBERS[name]), *words)) < 0:
        raise error(ctypes.get_errno())
    return result
