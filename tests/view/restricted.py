"""Runs a command without privileges or namespaces, as a container would: restricted.py [--no-ptrace] COMMAND..."""

import ctypes
import os
import platform
import struct
import sys

UNSHARE, MOUNT, PTRACE = {"x86_64": (272, 165, 101), "aarch64": (97, 40, 117)}[platform.machine()]
LOAD, IF_EQUAL, RETURN, ALLOW, REFUSE = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50001
SET_SECCOMP, DROP_CAPABILITY, NO_NEW_PRIVILEGES = 22, 24, 38

command, refused = sys.argv[1:], [UNSHARE, MOUNT]
if command[0] == "--no-ptrace":
    command, refused = command[1:], [*refused, PTRACE]
rules = [(LOAD, 0, 0, 0)]
for number in refused:
    rules += [(IF_EQUAL, 0, 1, number), (RETURN, 0, 0, REFUSE)]
rules.append((RETURN, 0, 0, ALLOW))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
for capability in range(64):  # root then has to respect permissions like any other user
    prctl(DROP_CAPABILITY, word(capability), word(0), word(0), word(0))
assert prctl(NO_NEW_PRIVILEGES, word(1), word(0), word(0), word(0)) == 0
assert prctl(SET_SECCOMP, word(2), struct.pack("HP", len(rules), ctypes.addressof(code)), word(0), word(0)) == 0
os.execvp(command[0], command)
