"""Makes the listing of a folder show the view: the kernel lists the real folder, and the changes are laid over that."""

import contextlib
import errno
import os
import stat
import struct
from collections import deque

from compilecheck.worker.view.names import Names, join
from compilecheck.worker.view.thread import AGAIN, Thread

_HEAD = struct.Struct("QqHB")  # of a record: inode, position, length, type
_FEW = 50  # changes, for which a search of the bytes is quicker than taking the records apart
_LAST_POSITION = 2**31 - 1


def _record(name: bytes, actual: bytes | None, position: int) -> bytes:
    """Empty if there is no such file."""
    with contextlib.suppress(FileNotFoundError):
        if actual:
            status, length = os.lstat(actual), (_HEAD.size + len(name) + 8) & ~7
            head = _HEAD.pack(status.st_ino, position, length, stat.S_IFMT(status.st_mode) >> 12)
            return (head + name).ljust(length, b"\0")
    return b""


class Listings:
    def __init__(self, names: Names) -> None:
        self._names = names
        # For a folder, a process and a descriptor: the new names that are still to come, or None after the end.
        self._unlisted: dict[bytes, dict[tuple[int, int], deque[bytes] | None]] = {}

    def opening(self, folder: bytes) -> None:
        """The new descriptor may get the number of one that was read to its end."""
        if readers := self._unlisted.get(folder):
            self._unlisted[folder] = {key: left for key, left in readers.items() if left is not None}

    def read(self, thread: Thread) -> None:
        fd, address, room = thread.integer(0), thread.argument(1), thread.integer(2)
        if (folder := thread.path_of(fd)) not in self._names.changes:
            return

        def amend(size: int) -> int:
            readers, reader = self._unlisted.setdefault(folder, {}), (thread.process, fd)
            if size < 0:
                return size
            if size > 0:
                readers.pop(reader, None)
                thread.write(address, records := self._amended(folder, thread.read(address, size)))
                return len(records) or AGAIN  # an empty answer would end the listing
            if reader not in readers:
                readers[reader] = self._new_records(folder)
            if not (left := readers[reader]):
                readers[reader] = None
                return 0
            thread.write(address, records := _take(left, room))
            return len(records) or -errno.EINVAL

        thread.after_call(amend)

    def _amended(self, folder: bytes, records: bytes) -> bytes:
        changes, kept, start = self._names.changes[folder], [], 0
        if len(changes) < _FEW and not any(name + b"\0" in records for name in changes):
            return records
        while start < len(records):
            _, position, length, _ = _HEAD.unpack_from(records, start)
            record, start = records[start : start + length], start + length
            name = record[_HEAD.size :].partition(b"\0")[0]
            kept.append(_record(name, changes[name], position) if name in changes else record)
        return b"".join(kept)

    def _new_records(self, folder: bytes) -> deque[bytes]:
        new = (each for each in self._names.changes[folder].items() if not os.path.lexists(join(folder, each[0])))
        return deque(filter(None, (_record(name, actual, _LAST_POSITION) for name, actual in new)))


def _take(records: deque[bytes], room: int) -> bytes:
    taken = bytearray()
    while records and len(taken) + len(records[0]) <= room:
        taken += records.popleft()
    return bytes(taken)
