"""What the view does with each system call that names a file.

To add a call, give its number in `kernel`, and a row in `READS` or `WRITES`. A handler may leave the call alone, point
it elsewhere, or answer it. An OSError becomes the call's result.
"""

import errno
import os
import socket
import stat
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from compilecheck.worker.view import kernel
from compilecheck.worker.view.files import Files, Refused
from compilecheck.worker.view.kernel import AT_FDCWD, error
from compilecheck.worker.view.listings import Listings
from compilecheck.worker.view.names import Found
from compilecheck.worker.view.thread import Thread

_NO_REPLACE, _EXCHANGE = 1, 2
_LONGEST_ADDRESS = 110
_UNIX = struct.pack("H", socket.AF_UNIX)


class PathArgument(NamedTuple):
    """Which arguments of a call name a file."""

    text: int
    start: int | None = None  # the descriptor of the folder that the path starts from
    follow: bool = True  # a link at its end
    flags: int | None = None  # which may say the opposite of `follow`, or that an empty path means `start` itself


class Named(NamedTuple):
    position: int
    text: bytes
    found: Found


class Calls:
    def __init__(self, files: Files, refuse: Callable[[Refused], None]) -> None:
        self._files, self._names, self._refuse = files, files.names, refuse
        self._listings = Listings(files.names)

    def handle(self, thread: Thread, number: int) -> None:
        try:
            if number in _LOOKS and self._looks_at_untouched(thread, *_LOOKS[number]):
                return
            handler, *details = _BY_NUMBER[number]
            handler(self, thread, *details)
        except OSError as problem:
            thread.answer(-(problem.errno or errno.EIO))
        except Refused as refusal:
            self._refuse(refusal)
            thread.answer(-errno.EACCES)

    def _looks_at_untouched(self, thread: Thread, text_at: int, flags_at: int | None) -> bool:
        if flags_at is not None and thread.argument(flags_at) & kernel.OPENS_TO_WRITE:
            return False
        return self._names.is_untouched(thread.text(text_at))

    def _named(self, thread: Thread, path: PathArgument, of_entry: bool = False) -> Named:
        """With `of_entry`, the call is about the name itself, so a slash at the end does not lead through a link."""
        flags = 0 if path.flags is None else thread.argument(path.flags)
        fd = AT_FDCWD if path.start is None else thread.integer(path.start)
        text = thread.text(path.text)
        if not text and flags & kernel.AT_EMPTY_PATH:
            return Named(path.text, text, self._behind(thread, fd))
        opposite = kernel.AT_SYMLINK_NOFOLLOW if path.follow else kernel.AT_SYMLINK_FOLLOW
        follow = path.follow != bool(flags & opposite) or (text.endswith(b"/") and not of_entry)
        return Named(path.text, text, self._find(thread, fd, text, follow))

    def _find(self, thread: Thread, fd: int, text: bytes, follow: bool) -> Found:
        if not text:
            raise error(errno.ENOENT)
        if not (start := b"/" if text.startswith(b"/") else thread.path_of(fd)).startswith(b"/"):
            raise error(errno.ENOTDIR)
        return self._names.find(start, text, follow, thread.tid)

    def _behind(self, thread: Thread, fd: int) -> Found:
        thread.path_of(fd)  # for the error, if there is no such descriptor
        return self._find(thread, fd, b"." if fd == AT_FDCWD else thread.link_of(fd), True)

    def _point(self, thread: Thread, named: Named, actual: bytes | None) -> None:
        if actual is None:
            raise error(errno.ENOENT)
        if named.found.diverted or actual != named.found.actual:
            ending = b"/\0" if named.text.endswith(b"/") else b"\0"
            thread.set_argument(named.position, thread.push(actual + ending))

    def _write_at(self, thread: Thread, named: Named, actual: bytes) -> None:
        """Lets the kernel make the change, and notices if Landlock stands in its way."""

        def returned(result: int) -> int:
            self._names.forget_folders()
            if result == -errno.EACCES and _permissions_allow(actual):
                self._refuse(self._files.refusal(named.found, "it could not be kept private"))
            return result

        self._point(thread, named, actual)
        thread.after_call(returned)

    # Reading

    def look(self, thread: Thread, path: PathArgument) -> None:
        named = self._named(thread, path)
        self._point(thread, named, named.found.actual)

    def status(self, thread: Thread, path: PathArgument, buffer: int, mode_at: int, time_at: int) -> None:
        named = self._named(thread, path)
        self._point(thread, named, named.found.actual)
        if not (attributes := self._files.attributes.get(named.found.actual or b"")):
            return
        address = thread.argument(buffer)

        def amend(result: int) -> int:
            if result == 0:
                changed = os.stat(attributes)
                thread.write(address + mode_at, struct.pack("H", changed.st_mode))
                thread.write(address + time_at, struct.pack("qq", *divmod(changed.st_mtime_ns, 10**9)))
            return result

        thread.after_call(amend)

    def read_link(self, thread: Thread, path: PathArgument) -> None:
        if not (text := thread.text(path.text)):
            return  # the link has been opened already
        fd = AT_FDCWD if path.start is None else thread.integer(path.start)
        found = self._find(thread, fd, text, text.endswith(b"/"))
        if not found.folder.startswith(b"/proc/"):
            self._point(thread, Named(path.text, text, found), found.actual)
            return
        target = self._names.visible(os.readlink(found.entry))[: thread.integer(path.text + 2)]
        thread.write(thread.argument(path.text + 1), target)
        thread.answer(len(target))

    def working_folder(self, thread: Thread) -> None:
        actual = thread.path_of(AT_FDCWD)
        if (visible := self._names.visible(actual)) != actual:
            if len(visible) >= thread.argument(1):
                raise error(errno.ERANGE)
            thread.write(thread.argument(0), visible + b"\0")
            thread.answer(len(visible) + 1)

    def list_folder(self, thread: Thread) -> None:
        self._listings.read(thread)

    def execute(self, thread: Thread, path: PathArgument) -> None:
        """A script must be told the path by which it was called, or it would not find its neighbours."""
        named = self._named(thread, path)
        if not (named.found.diverted and (words := _interpreter_of(named.found.existing()))):
            self._point(thread, named, named.found.actual)
            return
        addresses = [*(thread.push(word + b"\0") for word in words), thread.argument(path.text)]
        address = thread.argument(path.text + 1)
        while any(thread.read(address, 8)):  # the script's own name is left out
            address += 8
            addresses += struct.unpack("q", thread.read(address, 8))
        interpreter = self._find(thread, AT_FDCWD, words[0], True).existing()
        thread.set_argument(path.text, thread.push(interpreter + b"\0"))
        thread.set_argument(path.text + 1, thread.push(struct.pack(f"{len(addresses) + 1}q", *addresses, 0)))

    # Writing

    def open(self, thread: Thread, path: PathArgument, flags_at: int | None) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC if flags_at is None else thread.argument(flags_at)
        must_be_new = flags & os.O_CREAT and flags & os.O_EXCL
        writes = flags & kernel.OPENS_TO_WRITE and not flags & os.O_PATH
        if writes:
            self._names.forget_folders()
        named = self._named(thread, path._replace(follow=False) if must_be_new or flags & os.O_NOFOLLOW else path)
        found = named.found
        if not writes:
            self._listings.opening(found.actual or b"")
            self._point(thread, named, found.actual)
        elif flags & os.O_TMPFILE == os.O_TMPFILE:
            self._files.require_changeable(folder := found.existing())
            self._write_at(thread, named, folder if self._files.is_real(folder) else self._files.store_for(folder))
        elif must_be_new or (flags & os.O_CREAT and not found.status()):
            self._write_at(thread, named, self._files.to_create(found))
        elif flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC):
            self._write_at(thread, named, self._files.to_write(found, keep_content=not flags & os.O_TRUNC))
        else:
            self._point(thread, named, found.actual)

    def _to_change(self, thread: Thread, path: PathArgument) -> Named:
        self._names.forget_folders()  # a write must not rest on an old answer
        return self._named(thread, path, of_entry=not path.follow)

    def create(self, thread: Thread, path: PathArgument) -> None:
        named = self._to_change(thread, path)
        self._write_at(thread, named, self._files.to_create(named.found))

    def make_folder(self, thread: Thread, path: PathArgument) -> None:
        named = self._to_change(thread, path)
        if self._files.bring_back(named.found):
            thread.answer(0)
        else:
            self._write_at(thread, named, self._files.to_create(named.found))

    def truncate(self, thread: Thread, path: PathArgument) -> None:
        named = self._to_change(thread, path)
        self._write_at(thread, named, self._files.to_write(named.found, keep_content=thread.argument(1) != 0))

    def alter(self, thread: Thread, path: PathArgument) -> None:
        if path.start is not None and not thread.argument(path.text):  # this is how libc spells `futimens`
            named = Named(path.text, b"", self._behind(thread, thread.integer(path.start)))
        else:
            named = self._to_change(thread, path)
        self._point(thread, named, self._files.to_alter(named.found))

    def alter_open_file(self, thread: Thread, by_path: str) -> None:
        """These calls work on a file that was opened only for reading, which may be the user's."""
        found = self._behind(thread, thread.integer(0))
        if (actual := self._files.to_alter(found)) == found.actual and not found.diverted:
            return
        path, others = thread.push(actual + b"\0"), [thread.argument(position) for position in range(1, 5)]
        if by_path.endswith("at"):
            thread.call_instead(by_path, AT_FDCWD, path, *others[:2], 0)
        else:
            thread.call_instead(by_path, path, *others)

    def link(self, thread: Thread, old_path: PathArgument, new_path: PathArgument) -> None:
        old = self._to_change(thread, old_path)
        is_folder = stat.S_ISDIR(os.lstat(old.found.existing()).st_mode)
        new = self._to_change(thread, new_path)
        if is_folder:
            raise error(errno.EEXIST if new.found.status() else errno.EPERM)
        destination = self._files.to_create(new.found)
        self._point(thread, old, self._files.to_alter(old.found))  # a write through the new name must reach a copy
        self._write_at(thread, new, destination)

    def remove(self, thread: Thread, path: PathArgument, is_folder: bool | None) -> None:
        named = self._to_change(thread, path)
        if self._files.is_real(named.found.folder):
            self._write_at(thread, named, named.found.entry)
            return
        _require_plain_name(named, errno.EINVAL)
        self._files.remove(
            named.found, bool(thread.argument(2) & kernel.AT_REMOVEDIR) if is_folder is None else is_folder
        )
        thread.answer(0)

    def rename(
        self, thread: Thread, old_path: PathArgument, new_path: PathArgument, flags_at: int | None = None
    ) -> None:
        old, new = self._to_change(thread, old_path), self._to_change(thread, new_path)
        if self._files.is_real(old.found.folder) and self._files.is_real(new.found.folder):
            self._point(thread, old, old.found.entry)
            self._write_at(thread, new, new.found.entry)
            return
        _require_plain_name(old, errno.EBUSY)
        _require_plain_name(new, errno.EBUSY)
        flags = 0 if flags_at is None else thread.integer(flags_at)
        if flags == _EXCHANGE:
            self._files.exchange(old.found, new.found)
        elif flags not in (0, _NO_REPLACE):
            raise error(errno.EINVAL)
        elif flags and new.found.status():
            raise error(errno.EEXIST)
        else:
            self._files.rename(old.found, new.found)
        thread.answer(0)

    def use_socket(self, thread: Thread, creates: bool) -> None:
        if not len(_UNIX) < (length := thread.integer(2)) <= _LONGEST_ADDRESS:
            return
        address = thread.read(thread.argument(1), length)
        if not (address.startswith(_UNIX) and (text := address[len(_UNIX) :].partition(b"\0")[0])):
            return
        found = self._find(thread, AT_FDCWD, text, follow=not creates)
        if creates and found.status():
            raise error(errno.EADDRINUSE)
        actual = self._files.to_create(found, short=True) if creates else found.existing()
        if found.diverted or actual != found.actual:
            thread.set_argument(1, thread.push(address := _UNIX + actual + b"\0"))
            thread.set_argument(2, len(address))

    def forbid(self, thread: Thread, name: str) -> None:
        raise Refused(
            f"compilecheck refused the system call {name}, after which it could not have kept the program's writes "
            "private. Run compilecheck inside the container, or add --in-place to let the program write for real"
        )


def _require_plain_name(named: Named, code: int) -> None:
    if os.path.basename(named.text.rstrip(b"/")) in (b"", b".", b".."):
        raise error(code)
    if named.text.endswith(b"/") and (status := named.found.status()) and not stat.S_ISDIR(status.st_mode):
        raise error(errno.ENOTDIR)


def _permissions_allow(actual: bytes) -> bool:
    if actual.startswith((b"/proc/", b"/sys/", b"/dev/")):  # their drivers have rules of their own
        return False
    itself = not os.path.exists(actual) or os.access(actual, os.R_OK | os.W_OK)
    return itself and os.access(os.path.dirname(actual), os.W_OK)


def _interpreter_of(program: bytes) -> list[bytes]:
    """With its one argument, if the program is a script."""
    if not (os.path.isfile(program) and os.access(program, os.R_OK | os.X_OK)):
        return []
    with open(program, "rb") as file:
        line = file.readline(256)
    return line[2:].strip().split(None, 1) if line.startswith(b"#!") else []


_FIRST, _FIRST_ITSELF, _SECOND_ITSELF = PathArgument(0), PathArgument(0, follow=False), PathArgument(1, follow=False)
_AT, _AT_ITSELF, _SECOND_AT_ITSELF = (
    PathArgument(1, 0),
    PathArgument(1, 0, follow=False),
    PathArgument(3, 2, follow=False),
)
_IN_STAT, _IN_STATX = (kernel.PROCESSOR.mode_in_stat, 88), (28, 112)  # where the mode and the time of change lie
_CHANGE_THE_MEANING_OF_PATHS = ("chroot", "mount", "mount_setattr", "move_mount", "pivot_root", "setns", "umount2")

Row = tuple[Any, ...]  # a handler, and what it is told about the call

READS: dict[str, Row] = {
    "open": (Calls.open, _FIRST, 1),
    "openat": (Calls.open, _AT, 2),
    "stat": (Calls.status, _FIRST, 1, *_IN_STAT),
    "lstat": (Calls.status, _FIRST_ITSELF, 1, *_IN_STAT),
    "newfstatat": (Calls.status, PathArgument(1, 0, flags=3), 2, *_IN_STAT),
    "statx": (Calls.status, PathArgument(1, 0, flags=2), 4, *_IN_STATX),
    "readlink": (Calls.read_link, _FIRST),
    "readlinkat": (Calls.read_link, _AT),
    "getcwd": (Calls.working_folder,),
    "getdents64": (Calls.list_folder,),
    "execve": (Calls.execute, _FIRST),
    "execveat": (Calls.execute, PathArgument(1, 0, flags=4)),
    "connect": (Calls.use_socket, False),
    "faccessat": (Calls.look, _AT),
    "faccessat2": (Calls.look, PathArgument(1, 0, flags=3)),
    "inotify_add_watch": (Calls.look, PathArgument(1)),
    **dict.fromkeys(("access", "chdir", "statfs", "getxattr", "listxattr"), (Calls.look, _FIRST)),
    **dict.fromkeys(("lgetxattr", "llistxattr"), (Calls.look, _FIRST_ITSELF)),
}
# Besides these, `open` and `openat` write if their flags say so.
WRITES: dict[str, Row] = {
    "creat": (Calls.open, _FIRST, None),
    "truncate": (Calls.truncate, _FIRST),
    "mkdir": (Calls.make_folder, _FIRST_ITSELF),
    "mkdirat": (Calls.make_folder, _AT_ITSELF),
    "mknod": (Calls.create, _FIRST_ITSELF),
    "mknodat": (Calls.create, _AT_ITSELF),
    "symlink": (Calls.create, _SECOND_ITSELF),
    "symlinkat": (Calls.create, PathArgument(2, 1, follow=False)),
    "bind": (Calls.use_socket, True),
    "link": (Calls.link, _FIRST_ITSELF, _SECOND_ITSELF),
    "linkat": (Calls.link, PathArgument(1, 0, follow=False, flags=4), _SECOND_AT_ITSELF),
    "unlink": (Calls.remove, _FIRST_ITSELF, False),
    "rmdir": (Calls.remove, _FIRST_ITSELF, True),
    "unlinkat": (Calls.remove, _AT_ITSELF, None),
    "rename": (Calls.rename, _FIRST_ITSELF, _SECOND_ITSELF),
    "renameat": (Calls.rename, _AT_ITSELF, _SECOND_AT_ITSELF),
    "renameat2": (Calls.rename, _AT_ITSELF, _SECOND_AT_ITSELF, 4),
    **dict.fromkeys(("chmod", "chown", "utime", "utimes", "setxattr", "removexattr"), (Calls.alter, _FIRST)),
    **dict.fromkeys(("lchown", "lsetxattr", "lremovexattr"), (Calls.alter, _FIRST_ITSELF)),
    **dict.fromkeys(("fchmodat", "futimesat"), (Calls.alter, _AT)),
    "fchownat": (Calls.alter, PathArgument(1, 0, flags=4)),
    "utimensat": (Calls.alter, PathArgument(1, 0, flags=3)),
    "fchmod": (Calls.alter_open_file, "fchmodat"),
    "fchown": (Calls.alter_open_file, "fchownat"),
    "fsetxattr": (Calls.alter_open_file, "setxattr"),
    "fremovexattr": (Calls.alter_open_file, "removexattr"),
    **{name: (Calls.forbid, name) for name in (*_CHANGE_THE_MEANING_OF_PATHS, "open_by_handle_at", "acct")},
}
_BY_NUMBER = {kernel.NUMBERS[name]: row for name, row in (READS | WRITES).items() if name in kernel.NUMBERS}
# For each call that may only look at a path: where that is, and where the flags are that may make it a write.
_LOOKS = {
    number: (details[0].text, details[1] if handler is Calls.open else None)
    for number, (handler, *details) in _BY_NUMBER.items()
    if handler in (Calls.open, Calls.status, Calls.read_link, Calls.look) and number != kernel.NUMBERS.get("creat")
}
