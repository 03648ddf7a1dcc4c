"""Gives every attempt the same standard input, and takes from ours only what some program has asked for.

Reading it all at the start would wait for ever on a pipe that CI leaves open, and would eat the lines of a shell
loop around us.
"""

import contextlib
import ctypes
import fcntl
import os
import select
import stat
import struct
import tempfile
import termios
import threading
from collections.abc import Iterator

_CHUNK = 1 << 16
_DO_NOT_WAIT = 2  # SPLICE_F_NONBLOCK


class PipedInput:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen = tempfile.TemporaryFile()  # noqa: SIM115
        self._size, self._peeked, self._ended = 0, 0, False

    @classmethod
    def if_any(cls) -> "PipedInput | None":
        with contextlib.suppress(OSError):
            if stat.S_ISFIFO(mode := os.fstat(0).st_mode) or stat.S_ISREG(mode):
                return cls()
        return None

    @contextlib.contextmanager
    def served(self) -> Iterator[str]:
        """The path of a named pipe that gives the input from its start."""
        with tempfile.TemporaryDirectory(prefix="compilecheck-") as folder:
            os.mkfifo(path := f"{folder}/input")
            done = threading.Event()
            feeder = threading.Thread(target=self._feed, args=(os.open(path, os.O_RDWR | os.O_NONBLOCK), done))
            feeder.start()
            try:
                yield path
            finally:
                done.set()
                feeder.join()

    def _feed(self, pipe: int, done: threading.Event) -> None:
        position = 0
        while not done.is_set() and (data := self._read_at(position)) != b"":
            sent = os.write(pipe, data) if data else 0
            pause = 0.0002
            while _unread(pipe) and not done.wait(pause):
                pause = min(2 * pause, 0.05)
            position += sent
        os.close(pipe)

    def _read_at(self, position: int) -> bytes | None:
        """Empty at the end of the input, and None while there is nothing yet."""
        if stat.S_ISREG(os.fstat(0).st_mode):
            return os.pread(0, _CHUNK, os.lseek(0, 0, os.SEEK_CUR) + position)
        with self._lock:
            if position == self._size and not self._ended and not self._look_further():
                return None
            return os.pread(self._seen.fileno(), _CHUNK, position)

    def _look_further(self) -> bool:
        if self._peeked:  # a program has read these bytes by now, so they leave our input
            self._peeked -= len(os.read(0, self._peeked))
        if not select.select([0], [], [], 0.05)[0]:
            return False
        copy_out, copy_in = os.pipe()
        with open(copy_out, "rb") as copy:
            ctypes.CDLL(None).tee(0, copy_in, _CHUNK, _DO_NOT_WAIT)  # copies, and leaves the bytes where they are
            os.close(copy_in)
            self._peeked = os.pwrite(self._seen.fileno(), copy.read(), self._size)
        self._size += self._peeked
        self._ended = not self._peeked
        return True


def _unread(pipe: int) -> int:
    return struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]
