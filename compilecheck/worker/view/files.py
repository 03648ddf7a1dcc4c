"""Makes a program's changes in the view. Nothing here writes outside the store and the real folders."""

import contextlib
import errno
import itertools
import os
import re
import shutil
import stat

from compilecheck.worker.view.kernel import error
from compilecheck.worker.view.layout import DEVICE_FOLDERS, SHARED_MEMORY, Layout
from compilecheck.worker.view.names import Found, Names, join

# Semaphores, and the tensors that torch shares. Nearly every program makes some before it has finished its imports.
_ONLY_OPENED_TO_WRITE = re.compile(rb"sem\..*|torch_\d+_\d+_\d+")


class Refused(Exception):
    """Plain Python could have done this, but the view cannot. The text says what the user can do about it."""


def _prefixes(*folders: str) -> tuple[bytes, ...]:
    return tuple(os.fsencode(each).rstrip(b"/") + b"/" for each in folders)


def _is_in(path: bytes, prefixes: tuple[bytes, ...]) -> bool:
    return (path + b"/").startswith(prefixes)


def _is_folder(path: bytes) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


class Files:
    """The store is flat: each new file or folder gets a number there, and only `names` says where it appears."""

    def __init__(self, layout: Layout) -> None:
        self.names = Names()
        self.attributes: dict[bytes, bytes] = {}  # for a folder of the user's, an empty one with its mode and times
        self._store, self._memory_store = os.fsencode(layout.store), os.fsencode(layout.memory_store)
        self._stores = _prefixes(layout.store, layout.memory_store)
        self._real, self._kept = _prefixes(*layout.ours, *layout.kept), _prefixes(*layout.kept)
        self._devices, self._shared_memory = _prefixes(*DEVICE_FOLDERS), _prefixes(os.path.realpath(SHARED_MEMORY))
        self._numbers = itertools.count()

    @property
    def differ(self) -> bool:
        """Whether a call that only reads could tell the view from the real files."""
        memory, changes = self._shared_memory[0].rstrip(b"/"), self.names.changes
        if changes.keys() - {memory, os.path.dirname(memory)}:
            return True
        return not all(map(_ONLY_OPENED_TO_WRITE.fullmatch, changes.get(memory, ())))

    def is_stored(self, actual: bytes) -> bool:
        return actual.startswith(self._stores)

    def is_real(self, actual: bytes) -> bool:
        """Whether a change to this file, or in this folder, is meant to last."""
        if self.is_stored(actual):
            return False
        is_device = _is_in(actual, self._devices) and not _is_in(actual, self._shared_memory)
        return is_device or _is_in(actual, self._real)

    def refusal(self, found: Found, why: str) -> Refused:
        path, folder = (os.fsdecode(self.names.visible(each)) for each in (found.entry, found.folder))
        return Refused(
            f"compilecheck refused a write to {path}, because {why}. To make it real, add --writable {folder}"
        )

    def store_for(self, folder: bytes) -> bytes:
        in_memory = _is_in(folder, self._shared_memory) and not _is_in(folder, self._stores[:1])
        return self._memory_store if in_memory else self._store

    def _new_path(self, store: bytes) -> bytes:
        return b"%s/%d" % (store, next(self._numbers))

    def to_create(self, found: Found, short: bool = False) -> bytes:
        """Where the program may make the file. It does that itself, so its umask and its flags apply as usual."""
        if found.status():
            raise error(errno.EEXIST)
        if self.is_real(found.folder):
            return found.entry
        if found.actual and found.actual != found.entry and self.is_stored(found.actual):
            return found.actual  # another thread is about to make it, and the kernel must settle which one wins
        self._change(found.folder)
        self.names.set(found, path := self._new_path(self._memory_store if short else self.store_for(found.folder)))
        return path

    def bring_back(self, found: Found) -> bool:
        """A real folder that the program removes and makes again is real again."""
        if found.actual is None and found.entry + b"/" in self._real:
            self.names.set(found, found.entry)
            return True
        return False

    def to_write(self, found: Found, keep_content: bool = True) -> bytes:
        """Where the program may write to an existing file."""
        mode = os.lstat(actual := found.existing()).st_mode
        if self.is_real(actual) or self.is_stored(actual):
            return actual
        if stat.S_ISDIR(mode) or stat.S_ISLNK(mode):
            raise error(errno.EISDIR if stat.S_ISDIR(mode) else errno.ELOOP)
        _require_writable(actual)
        return self._copy(found, keep_content)

    def to_alter(self, found: Found) -> bytes:
        """Where the program may change the mode, owner, times or number of links of an existing file."""
        if self.is_real(actual := found.existing()) or self.is_stored(actual):
            return actual
        return self._attributes_of(actual) if _is_folder(actual) else self._copy(found, keep_content=True)

    def _copy(self, found: Found, keep_content: bool) -> bytes:
        original = os.lstat(actual := found.existing())
        if not (stat.S_ISREG(original.st_mode) or stat.S_ISLNK(original.st_mode)):
            raise self.refusal(found, "a pipe, a socket or a device can have no private copy")
        copy = self._new_path(store := self.store_for(found.folder))
        if keep_content and original.st_size > shutil.disk_usage(store).free / 2:  # a full disk would harm other jobs
            raise self.refusal(found, "a private copy of it would take more than half of the free space in TMPDIR")
        try:
            if keep_content:
                shutil.copyfile(actual, copy, follow_symlinks=False)
            else:
                open(copy, "xb").close()
            _copy_attributes(actual, copy)
        except OSError as problem:
            with contextlib.suppress(OSError):
                os.unlink(copy)
            raise self.refusal(found, f"no private copy of it could be made ({problem.strerror})") from None
        self.names.set(found, copy)
        return copy

    def _attributes_of(self, folder: bytes) -> bytes:
        if self.is_stored(folder):
            return folder
        if folder not in self.attributes:
            os.mkdir(empty := self._new_path(self._store))
            _copy_attributes(folder, empty)
            self.attributes[folder] = empty
            self.names.mark(folder)
        return self.attributes[folder]

    def require_changeable(self, folder: bytes) -> None:
        is_owner = os.stat(folder).st_uid == os.geteuid()  # who may have changed its mode in the view
        _require_writable(self.attributes.get(folder, folder) if is_owner else folder)

    def _change(self, folder: bytes) -> None:
        self.require_changeable(folder)
        os.utime(self._attributes_of(folder))  # Python finds a new module only if its folder's time has changed

    def remove(self, found: Found, is_folder: bool) -> None:
        self._require_removable(found.existing(), is_folder)
        self._change(found.folder)
        self._discard(found.existing())
        self.names.set(found, None)

    def _require_removable(self, actual: bytes, is_folder: bool) -> None:
        if _is_folder(actual) != is_folder:
            raise error(errno.ENOTDIR if is_folder else errno.EISDIR)
        if is_folder and self.names.listing(actual):
            raise error(errno.ENOTEMPTY)

    def _discard(self, actual: bytes) -> None:
        if self.is_stored(actual):
            with contextlib.suppress(OSError):  # this only frees space
                (os.rmdir if _is_folder(actual) else os.unlink)(actual)

    def rename(self, old: Found, new: Found) -> None:
        """At least one of the two lies outside the real folders."""
        moved, replaced = old.existing(), new.status() and new.actual
        if replaced and os.path.samestat(os.lstat(moved), os.lstat(replaced)):
            return
        if self._holds(moved, new.folder):
            raise error(errno.EINVAL)
        if replaced and self._holds(replaced, old.folder):
            raise error(errno.ENOTEMPTY)
        if replaced:
            self._require_removable(replaced, _is_folder(moved))
        if self.is_real(moved) and _is_in(moved, self._devices) and not _is_in(moved, self._real):
            raise error(errno.EXDEV)  # a copy would show the program what only its tracer may read
        if _is_in(moved, self._kept):
            raise self.refusal(new, f"moving {os.fsdecode(moved)} there would lose it")
        for folder in (old.folder, new.folder):
            if not self.is_real(folder):
                self._change(folder)
        if self.is_real(new.folder):
            self._move_out(moved, draft := join(new.folder, b".compilecheck-%d" % os.getpid()))
            os.rename(draft, new.entry)
            self.names.set(old, None)
            return
        if self.is_real(old.folder):
            shutil.move(os.fsdecode(moved), os.fsdecode(moved := self._new_path(self.store_for(new.folder))))
        else:
            self.names.set(old, None)
        if replaced and self._replace_at_once(moved, replaced):
            return
        if replaced:
            self._discard(replaced)
        self.names.set(new, moved)

    def _holds(self, outer: bytes, inner: bytes) -> bool:
        return _is_in(self.names.visible(inner), (self.names.visible(outer) + b"/",))

    def _replace_at_once(self, moved: bytes, replaced: bytes) -> bool:
        """A reader who has just been sent to `replaced` must find one file or the other."""
        same_store = os.path.dirname(moved) == os.path.dirname(replaced)
        if not (same_store and self.is_stored(moved)) or _is_folder(moved):
            return False
        os.rename(moved, replaced)
        return True

    def _move_out(self, actual: bytes, destination: bytes) -> None:
        if _is_folder(actual):
            os.mkdir(destination)
            for name, child in self.names.listing(actual).items():
                self._move_out(child, join(destination, name))
            shutil.copystat(self.attributes.get(actual, actual), destination)
        elif self.is_stored(actual):
            shutil.move(os.fsdecode(actual), os.fsdecode(destination))
        else:
            shutil.copy2(os.fsdecode(actual), os.fsdecode(destination), follow_symlinks=False)

    def exchange(self, one: Found, other: Found) -> None:
        first, second = one.existing(), other.existing()
        if self.is_real(first) or self.is_real(second):
            raise error(errno.EXDEV)
        self._change(one.folder)
        self._change(other.folder)
        self.names.set(one, second)
        self.names.set(other, first)


def _require_writable(path: bytes) -> None:
    if not os.access(path, os.W_OK):
        raise error(errno.EROFS if os.statvfs(path).f_flag & os.ST_RDONLY else errno.EACCES)


def _copy_attributes(original: bytes, copy: bytes) -> None:
    status = os.lstat(original)
    with contextlib.suppress(OSError):  # only root may give a file away
        os.chown(copy, status.st_uid, status.st_gid, follow_symlinks=False)
    shutil.copystat(original, copy, follow_symlinks=False)
