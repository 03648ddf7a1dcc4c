"""Keeps trials from harming the user's files, and from seeing each other's."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace

from compilecheck import folders
from compilecheck.errors import NoVerdict
from compilecheck.protocol.jobs import Job, PrivateFolders
from compilecheck.running.file_changes import Listing
from compilecheck.running.request import Request

_MOST_NAMED = 8


class FilesChanged(NoVerdict):
    """A trial changed one of the user's files, on a machine that could not prevent it."""


class WorkingFolder:
    def __init__(self, note: Callable[[str], object] = str, warn_first: Callable[[str], object] = str) -> None:
        self._note, self._warn_first = note, warn_first
        self._owner_ran = False
        self._made: list[str] = []  # by the run that wrote for real
        self._turn = threading.Lock()
        self._before: Listing | None = None
        self._harm: str | None = None

    @contextlib.contextmanager
    def guarding(self, request: Request, job: Job, first: bool) -> Iterator[Job]:
        """Surrounds one attempt, and yields the job to run. `first` is true of a trial's first attempt."""
        written, obstacle = request.target.written_folders, request.place.no_private_folders
        if not written or request.settings.in_place:
            yield job
        elif request.as_owner and first and not self._owner_ran:
            self._owner_ran = True
            before = _listing(written)
            yield job
            changed, self._made = before.since()
            if changed:
                self._note(f"The first run wrote for real, and these existing files changed: {_named(changed)}.")
                self._harm = self._harm or _stopped(changed)
        elif obstacle is None:
            # The program may refuse to overwrite its earlier results, or resume from them.
            yield replace(job, private=PrivateFolders(written, self._made))
        else:
            with self._one_at_a_time(written, obstacle):
                yield job

    @contextlib.contextmanager
    def _one_at_a_time(self, written: list[str], obstacle: str) -> Iterator[None]:
        with self._turn:
            if self._harm:
                raise FilesChanged(self._harm)
            self._warn_first(
                f"This machine cannot keep a trial's writes out of the working folder ({obstacle}). So trials run one "
                "at a time, and stop as soon as an existing file changes. --in-place lets them write."
            )
            self._before = self._before or _listing(written)
            try:
                yield
            finally:
                if changed := self._before.since()[0]:
                    self._harm = _stopped(changed)
                    self._note(f"A trial changed these existing files: {_named(changed)}.")


def _listing(written: list[str]) -> Listing:
    return Listing(written, [str(folders.cache()), os.path.join(tempfile.gettempdir(), "compilecheck-")])


def _stopped(changed: list[str]) -> str:
    return f"No more trials were run, because they would change {_named(changed)} again. Use a copy, or --in-place."


def _named(paths: list[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(map(os.path.relpath, paths[:_MOST_NAMED])) + more
