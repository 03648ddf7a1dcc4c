"""Where a view keeps things, and where its writes are real."""

import contextlib
import json
import os
from typing import NamedTuple

DEVICE_FOLDERS = ("/dev", "/proc", "/sys")
SHARED_MEMORY = "/dev/shm"
TRACERS = "tracers"  # a socket in the worker's folder
JOINING = "joining"  # a socket in the trial's folder
_FILE, _REFUSAL = "view.json", "refusal"


class Layout(NamedTuple):
    """No path here leads through a link."""

    trial: str  # the trial's folder, which lies in the worker's
    store: str  # holds what the program writes
    memory_store: str  # the same for shared memory, which CUDA cannot pin if it lies on a disk
    ours: list[str]  # real, and compilecheck's own
    kept: list[str]  # real, and the user's

    @classmethod
    def create(cls, trial: str, ours: list[str], kept: list[str]) -> "Layout":
        trial = os.path.realpath(trial)
        worker, name = os.path.split(trial)
        os.mkdir(store := f"{trial}/written")
        memory_store = os.path.join(memory_stores_of(worker), name)
        try:
            os.makedirs(memory_stores_of(worker), 0o700, exist_ok=True)
            os.mkdir(memory_store)
        except OSError:  # then the program has no shared memory either
            memory_store = store
        ours, kept = ([os.path.realpath(each) for each in folders] for folders in ([worker, *ours], kept))
        layout = cls(trial, store, memory_store, ours, kept)
        with open(f"{trial}/{_FILE}", "w") as file:
            json.dump(layout, file)
        return layout

    @classmethod
    def load(cls, trial: str) -> "Layout":
        with open(f"{trial}/{_FILE}") as file:
            return cls(*json.load(file))


def memory_stores_of(worker: str) -> str:
    return os.path.join(os.path.realpath(SHARED_MEMORY), os.path.basename(worker))


def _link_to(trial: str) -> str:
    worker, name = os.path.split(os.path.realpath(trial))
    return os.path.join(memory_stores_of(worker), f"{name}_")


def make_short_path(trial: str) -> None:
    """A socket's path has at most 107 bytes, and a DataLoader whose sockets do not fit below TMPDIR hangs."""
    if len(link := _link_to(trial)) < len(os.fsencode(trial)):
        with contextlib.suppress(OSError):  # without shared memory, a DataLoader has no workers anyway
            os.makedirs(os.path.dirname(link), 0o700, exist_ok=True)
            os.symlink(trial, link)


def short_path(trial: str) -> str:
    """The trial's folder, as the program's TMPDIR."""
    return link if os.path.islink(link := _link_to(trial)) else trial


def record_refusal(trial: str, reason: str) -> None:
    """Our limit must not pass for the program's fault, so the monitor puts this in place of the trial's outcome."""
    if not os.path.exists(path := f"{trial}/{_REFUSAL}"):
        with open(path, "wb") as file:
            file.write(os.fsencode(reason))


def refusal(trial: str) -> str | None:
    try:
        with open(f"{trial}/{_REFUSAL}", "rb") as file:
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return None
