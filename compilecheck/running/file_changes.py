"""Notices what a program did to the files in a folder."""

import contextlib
import os
from collections import deque
from collections.abc import Sequence

from compilecheck import folders
from compilecheck.running.trial_log import SUFFIX

_MOST_ENTRIES = 50_000  # the shallowest; a data set may have millions
_NOT_THE_PROGRAMS = (".git", "__pycache__", "node_modules", "site-packages")
_OF_REPORTS = (SUFFIX, ".json.lock")  # another run of ours may be going on in the same folder
_FOLDER = (0, 0, 0)


class Listing:
    def __init__(self, roots: Sequence[str], ours: Sequence[str] = ()) -> None:
        self._ours = tuple(ours)
        self._output = [os.fstat(fd) for fd in (1, 2)]  # the user may have sent it to a file here
        self._entries: dict[str, tuple[int, int, int]] = {}
        self._read: list[str] = []
        pending = deque(roots)
        while pending and len(self._entries) < _MOST_ENTRIES:
            self._read.append(folder := pending.popleft())
            found = self._entries_in(folder)
            pending += (path for path, state in found.items() if state == _FOLDER and path not in self._entries)
            self._entries |= found

    def _entries_in(self, folder: str) -> dict[str, tuple[int, int, int]]:
        found = {}
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if (
                    entry.name in _NOT_THE_PROGRAMS
                    or entry.name.endswith(_OF_REPORTS)
                    or entry.path.startswith(self._ours)
                ):
                    continue
                with contextlib.suppress(OSError):
                    state = entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        found[entry.path] = _FOLDER
                    elif not any(os.path.samestat(state, each) for each in self._output):
                        found[entry.path] = (state.st_ino, state.st_size, state.st_mtime_ns)
        return found

    def since(self) -> tuple[list[str], list[str]]:
        """The files that have been changed or removed, and the files and folders that are new."""
        now: dict[str, tuple[int, int, int]] = {}
        for folder in self._read:
            now |= self._entries_in(folder)
        changed = [path for path, state in self._entries.items() if state != _FOLDER and now.get(path) != state]
        return sorted(set(changed) - folders.written), sorted(now.keys() - self._entries.keys())
