"""Says which file a path means in the view."""

import errno
import os
import stat
from typing import NamedTuple

from compilecheck.worker.view.kernel import error

_MOST_LINKS = 40


class Found(NamedTuple):
    """A name in a folder, and what it stands for."""

    folder: bytes
    name: bytes
    actual: bytes | None  # None if the name has been removed. Otherwise there may still be no such file
    diverted: bool  # the kernel would have found something else

    @property
    def entry(self) -> bytes:
        return join(self.folder, self.name)

    def status(self) -> os.stat_result | None:
        try:
            return os.lstat(self.actual) if self.actual else None
        except FileNotFoundError:
            return None

    def existing(self) -> bytes:
        if self.actual is None:
            raise error(errno.ENOENT)
        os.lstat(self.actual)
        return self.actual


def join(folder: bytes, name: bytes) -> bytes:
    return folder + name if folder == b"/" else folder + b"/" + name


class Names:
    """The view's differences from the real files, as a table from names to actual paths.

    An actual path is one that the kernel understands, and that leads through no link. A folder is known by its actual
    path, which never changes. So renaming a folder changes two rows, however much it holds, and an open descriptor
    or a working folder keeps its meaning.
    """

    def __init__(self) -> None:
        self.changes: dict[bytes, dict[bytes, bytes | None]] = {}  # for each folder and name
        self._entries: dict[bytes, bytes] = {}  # the other way round: where an actual path appears
        self._folders: dict[tuple[bytes, bytes], tuple[bytes, bool]] = {}  # earlier answers of `_folder`
        self._through_proc = False

    def set(self, found: Found, actual: bytes | None) -> None:
        names = self.changes.setdefault(found.folder, {})
        if found.actual and self._entries.get(found.actual) == found.entry:
            del self._entries[found.actual]
        if actual == found.entry or (actual is None and not os.path.lexists(found.entry)):
            names.pop(found.name, None)
        else:
            names[found.name] = actual
        if actual and actual != found.entry:
            self._entries[actual] = found.entry
        self.forget_folders()

    def forget_folders(self) -> None:
        self._folders.clear()

    def mark(self, actual: bytes) -> None:
        """Something else than its name has changed."""
        self.changes.setdefault(self.at(actual).folder, {})

    def is_untouched(self, path: bytes) -> bool:
        """A quick yes for most paths that imports and compilers look at. After a no, ask `find`."""
        head, _, name = path.rpartition(b"/")
        folder, diverted = self._folders.get((b"/", head), (b"", True))
        if diverted or folder in self.changes or name in (b"", b".", b".."):
            return False
        return path.startswith(b"/") and not _target_of(path)

    def find(self, start: bytes, path: bytes, follow: bool, thread: int, links: int = 0) -> Found:
        """As the kernel would for this thread, from the folder `start`."""
        head, _, name = path.rstrip(b"/").rpartition(b"/")
        folder, diverted = b"/" if path.startswith(b"/") else start, False
        if head:
            folder, diverted = self._folders.get((folder, head)) or self._folder(folder, head, thread, links)
        if name in (b"", b"."):
            found = self.at(folder)
        elif name == b"..":
            found = self.at(self.at(folder).folder)
            diverted = diverted or folder in self._entries
        else:
            found = self._child(folder, name, follow, thread, links)
        return found._replace(diverted=True) if diverted else found

    def _folder(self, start: bytes, path: bytes, thread: int, links: int) -> tuple[bytes, bool]:
        through_proc, self._through_proc = self._through_proc, False
        found = self.find(start, path, True, thread, links)
        if not stat.S_ISDIR(os.stat(actual := found.existing()).st_mode):
            raise error(errno.ENOTDIR)
        if not self._through_proc:  # whose links differ from thread to thread, and from moment to moment
            self._folders[start, path] = actual, found.diverted
        self._through_proc |= through_proc
        return actual, found.diverted

    def _child(self, folder: bytes, name: bytes, follow: bool, thread: int, links: int) -> Found:
        entry = join(folder, name)
        if entry.startswith(b"/proc/"):
            return self._in_proc(folder, name, follow, thread)
        actual = self.changes[folder].get(name, entry) if folder in self.changes else entry
        if follow and actual and (target := _target_of(actual)):
            if links == _MOST_LINKS:
                raise error(errno.ELOOP)
            found = self.find(folder, target, True, thread, links + 1)
            return found if actual == entry else found._replace(diverted=True)
        if actual == entry and entry in self._entries and name not in self.changes.get(folder, ()):
            return self.at(entry)  # a program has learnt the actual path, as `getsockname` tells it
        return Found(folder, name, actual, actual != entry)

    def _in_proc(self, folder: bytes, name: bytes, follow: bool, thread: int) -> Found:
        self._through_proc = True
        if folder == b"/proc" and name in (b"self", b"thread-self"):
            name = b"%d" % thread
        entry = join(folder, name)
        # The link of a descriptor names an actual path, unless it is a pipe or the like, or its file is gone.
        if follow and (target := _target_of(entry)).startswith(b"/") and os.path.lexists(target):
            return self.at(target)
        return Found(folder, name, entry, False)

    def at(self, actual: bytes) -> Found:
        """The name under which an actual path appears."""
        folder, name = os.path.split(entry := self._entries.get(actual, actual))
        now = self.changes.get(folder, {}).get(name, entry)
        return Found(folder, name, now, now != actual)

    def visible(self, actual: bytes) -> bytes:
        """The path by which the program knows it."""
        if actual == b"/" or not actual.startswith(b"/"):
            return actual
        found = self.at(actual)
        return join(self.visible(found.folder), found.name)

    def listing(self, folder: bytes) -> dict[bytes, bytes]:
        names = {name: join(folder, name) for name in os.listdir(folder)} | self.changes.get(folder, {})
        return {name: actual for name, actual in names.items() if actual and os.path.lexists(actual)}


def _target_of(path: bytes) -> bytes:
    try:
        return os.readlink(path)
    except OSError:
        return b""
