"""One traced thread: its registers, its memory, and the system call at which it has stopped."""

import ctypes
import errno
import functools
import os
from collections.abc import Callable
from typing import Any

from compilecheck.worker.view import kernel
from compilecheck.worker.view.files import Refused
from compilecheck.worker.view.kernel import PROCESSOR

CONTINUE, TO_NEXT_CALL, SEIZE, INTERRUPT, LISTEN = 7, 24, 0x4206, 0x4207, 0x4208
_EVENT_MESSAGE, _GET_REGISTERS, _SET_REGISTERS, _CALL_INFO = 0x4201, 0x4204, 0x4205, 0x420E
_GENERAL, _ARM_CALL_NUMBER = 1, 0x404
_AT_ENTRY = 1
_RED_ZONE, _PAGE, _LONGEST_PATH = 128, 4096, 4096

_ptrace = kernel.libc.ptrace
_ptrace.argtypes = [ctypes.c_long] * 4

AGAIN = -(1 << 20)  # in place of a result: make the original call once more
OnReturn = Callable[[int], int]


class Gone(Exception):
    """The thread has been killed in the meantime."""


class CannotTrace(Exception):
    """Not an OSError, which would pass for the result of the program's call."""


class Thread:
    def __init__(self, tid: int) -> None:
        self.tid = tid
        self.reads_stop = False  # it has the second filter
        self.on_return: OnReturn | None = None
        self._registers = (ctypes.c_int64 * PROCESSOR.register_count)()
        self._vector = (ctypes.c_size_t * 2)(ctypes.addressof(self._registers), ctypes.sizeof(self._registers))
        self._original: list[Any] = []  # the registers as the call began, once it is to be seen returning
        self._free = 0  # the stack is unused below this address
        self._memory: int | None = None

    def close(self) -> None:
        if self._memory is not None:
            os.close(self._memory)

    def request(self, what: int, address: int = 0, data: int = 0) -> None:
        if _ptrace(what, self.tid, address, data) < 0:
            code = ctypes.get_errno()
            raise Gone if code == errno.ESRCH else CannotTrace(os.strerror(code))

    def related_thread(self) -> int:
        """After a fork the new one, and after an exec the id that this one had."""
        message = ctypes.c_ulong()
        self.request(_EVENT_MESSAGE, 0, ctypes.addressof(message))
        return message.value

    @functools.cached_property
    def process(self) -> int:
        with open(f"/proc/{self.tid}/status", "rb") as status:
            return next(int(line.split()[1]) for line in status if line.startswith(b"Tgid:"))

    def path_of(self, fd: int) -> bytes:
        """The actual path behind a descriptor, or of the working folder."""
        try:
            return os.readlink(b"/proc/%d/cwd" % self.tid if fd == kernel.AT_FDCWD else self.link_of(fd))
        except FileNotFoundError:
            raise kernel.error(errno.EBADF) from None

    def link_of(self, fd: int) -> bytes:
        return b"/proc/%d/fd/%d" % (self.tid, fd)

    # The system call

    def is_entering(self) -> bool:
        """Whether this stop is before a call, and not after it."""
        info = ctypes.c_uint8()
        if _ptrace(_CALL_INFO, self.tid, 1, ctypes.addressof(info)) >= 0:
            return info.value == _AT_ENTRY
        self._load()  # gVisor, and Linux before 5.3
        return self._registers[7] == 0 if PROCESSOR is kernel.ARM64 else self.result == -errno.ENOSYS

    def begin_call(self) -> int:
        """Gives its number."""
        self._load()
        self._original, self._free, self.on_return = [], 0, None
        return self._registers[PROCESSOR.number]

    def argument(self, position: int) -> int:
        return self._registers[PROCESSOR.arguments[position]]

    def integer(self, position: int) -> int:
        """An argument of 32 bits."""
        return ctypes.c_int(self.argument(position)).value

    @property
    def result(self) -> int:
        return self._registers[PROCESSOR.result]

    def set_argument(self, position: int, value: int) -> None:
        if not self.on_return:  # programs count on finding their registers as they were
            self.after_call(lambda result: result)
        self._registers[PROCESSOR.arguments[position]] = value
        self._save()

    def call_instead(self, name: str, *arguments: int) -> None:
        for position, value in enumerate(arguments):
            self.set_argument(position, value)
        self._set_number(kernel.NUMBERS[name])

    def answer(self, result: int) -> None:
        """The kernel does not carry the call out."""
        if self._original:
            self._registers[:] = self._original
        self._registers[PROCESSOR.result] = result
        self._set_number(-1)
        self.on_return = None

    def end_call(self) -> None:
        assert self.on_return
        on_return, self.on_return = self.on_return, None
        self._load()
        try:
            result = on_return(self.result)
        except OSError as error:
            result = -(error.errno or errno.EIO)
        self._registers[:] = self._original
        if result == AGAIN:
            self._registers[PROCESSOR.instruction] -= PROCESSOR.instruction_bytes
            if PROCESSOR is kernel.X86_64:
                self._registers[PROCESSOR.result] = self._original[PROCESSOR.number]
        else:
            self._registers[PROCESSOR.result] = result
        self._save()

    def after_call(self, on_return: OnReturn) -> None:
        self.on_return, self._original = on_return, self._original or self._registers[:]

    def _set_number(self, number: int) -> None:
        if PROCESSOR is kernel.ARM64:
            value = ctypes.c_int(number)
            vector = (ctypes.c_size_t * 2)(ctypes.addressof(value), ctypes.sizeof(value))
            self.request(_SET_REGISTERS, _ARM_CALL_NUMBER, ctypes.addressof(vector))
        else:
            self._registers[PROCESSOR.number] = number
        self._save()

    def _load(self) -> None:
        self.request(_GET_REGISTERS, _GENERAL, ctypes.addressof(self._vector))

    def _save(self) -> None:
        self.request(_SET_REGISTERS, _GENERAL, ctypes.addressof(self._vector))

    # Memory

    def _memory_file(self) -> int:
        if self._memory is None:
            try:
                self._memory = os.open(f"/proc/{self.tid}/mem", os.O_RDWR)
            except PermissionError:
                raise Refused(
                    "compilecheck cannot keep the writes of a process private once that runs as another user. "
                    "To let the program write for real, add --in-place"
                ) from None
        return self._memory

    def read(self, address: int, size: int) -> bytes:
        try:
            if data := os.pread(self._memory_file(), size, address):
                return data
        except OSError:
            pass
        raise kernel.error(errno.EFAULT)

    def write(self, address: int, data: bytes) -> None:
        try:
            if os.pwrite(self._memory_file(), data, address) == len(data):
                return
        except OSError:
            pass
        raise kernel.error(errno.EFAULT)

    def text(self, position: int) -> bytes:
        address, text = self._registers[PROCESSOR.arguments[position]], b""
        while len(text) < _LONGEST_PATH:
            part, ended, _ = self.read(address, min(256, _PAGE - address % _PAGE)).partition(b"\0")
            text, address = text + part, address + len(part)
            if ended:
                return text
        raise kernel.error(errno.ENAMETOOLONG)

    def push(self, data: bytes) -> int:
        """Puts data where it lasts for this call, and gives its address."""
        self._free = ((self._free or self._registers[PROCESSOR.stack] - _RED_ZONE) - len(data)) & ~7
        self.write(self._free, data)
        return self._free
