"""The limits that a container, a Slurm job or a systemd unit puts on this process, in either version of cgroups."""

import contextlib
import math
from pathlib import Path

_PROCESS = Path("/proc/self")


def cores() -> int | None:
    limits = []
    for group in _groups("cpu"):
        words = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():  # "max" and -1 mean no limit
            limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits, default=None)


def free_memory() -> int | None:
    """Cached files count as free, since the kernel drops them when it needs the room."""
    room = []
    for group in _groups("memory"):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            words = _words(group / "memory.stat")
            counts = dict(zip(words[::2], words[1::2]))
            held = ("total_rss", "total_shmem") if "total_rss" in counts else ("anon", "shmem")
            room.append(max(0, int(limit[0]) - sum(int(counts.get(name, 0)) for name in held)))
    return min(room, default=None)


def _groups(controller: str) -> list[Path]:
    """The folder of this process's group and of each one above it. The limits of them all apply."""
    own = {}
    for line in _lines(_PROCESS / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            own["cgroup2"] = Path(path)
        elif controller in controllers.split(","):
            own["cgroup"] = Path(path)
    found = []
    for line in _lines(_PROCESS / "mountinfo"):
        mount, _, file_system = (part.split() for part in line.partition(" - "))
        kind, options, (root, folder) = file_system[0], file_system[-1].split(","), mount[3:5]
        if kind in own and (kind == "cgroup2" or controller in options):
            # A container may be shown only a part of the tree, and under another name.
            inside = own[kind].relative_to(root) if own[kind].is_relative_to(root) else Path()
            found += [folder / each for each in (inside, *inside.parents)]
    return found


def _lines(path: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace").splitlines()
    return []


def _words(path: Path) -> list[str]:
    return " ".join(_lines(path)).split()
