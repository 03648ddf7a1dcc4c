"""Does random things to the files in each of the folders 0, 1, ... and prints all that it sees: shuffle_files.py N"""

import errno
import os
import random
import shutil
import stat
import sys
import tempfile
from pathlib import Path

NAMES = ["a", "b", "dir", "dir", "link", "up", "new"]


def populate(root):
    for folder in (root, root / "dir", root / "dir/dir"):
        folder.mkdir(parents=True)
        (folder / "a").write_text(f"a in {folder.relative_to(root)}")
        (folder / "link").symlink_to("dir")
    (root / "b").symlink_to("dir/a")


def write(path, mode):
    with open(path, mode) as file:
        file.write(f"[{mode}]")


def through_descriptor(path, act, flags=os.O_RDONLY):
    fd = os.open(path, flags)
    try:
        return act(fd)
    finally:
        os.close(fd)


def describe(path):
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        listing = {each.name: (each.is_symlink(), describe(each.path)) for each in os.scandir(path)}
        return oct(status.st_mode), sorted(listing.items())
    return os.readlink(path) if stat.S_ISLNK(status.st_mode) else (oct(status.st_mode), Path(path).read_text())


def from_temporary_folder(path, other):
    made = tempfile.mkdtemp()
    write(f"{made}/a", "w")
    os.rename(made, path)


def to_temporary_folder(path, other):
    os.rename(path, moved := f"{tempfile.mkdtemp()}/moved")
    return describe(moved)


def work_inside(path, other):
    os.chdir(path)
    write("a", "a")
    return os.path.relpath(os.getcwd(), root), os.path.relpath(os.readlink("/proc/self/cwd"), root), describe("..")


def set_time(path, other):
    os.utime(path, (5, 7))
    return os.stat(path).st_mtime


ACTIONS = {
    **{f"open {mode}": lambda path, other, mode=mode: write(path, mode) for mode in ("w", "a", "x", "r+")},
    "read": lambda path, other: Path(path).read_text(),
    "list": lambda path, other: sorted(os.listdir(path)),
    "mkdir": lambda path, other: os.mkdir(path),
    "makedirs": lambda path, other: os.makedirs(f"{path}/dir/"),
    "unlink": lambda path, other: os.unlink(path),
    "rmdir": lambda path, other: os.rmdir(path),
    "rmtree": lambda path, other: shutil.rmtree(path),
    "rename": os.rename,
    "replace": os.replace,
    "symlink": lambda path, other: os.symlink(os.path.basename(other), path),
    "link": os.link,
    "truncate": lambda path, other: os.truncate(path, 2),
    "chmod": lambda path, other: os.chmod(path, 0o750),
    "fchmod": lambda path, other: through_descriptor(path, lambda fd: os.fchmod(fd, 0o700)),
    "futimens": lambda path, other: through_descriptor(path, lambda fd: os.utime(fd, (1, 2))),
    "reopen": lambda path, other: through_descriptor(path, lambda fd: write(f"/dev/fd/{fd}", "a")),
    "unlinkat": lambda path, other: through_descriptor(path, lambda fd: os.unlink("a", dir_fd=fd)),
    "realpath": lambda path, other: os.path.relpath(os.path.realpath(path), root),
    "utime": set_time,
    "inside": work_inside,
    "move in": from_temporary_folder,
    "move out": to_temporary_folder,
}


def random_path(chance):
    parts = chance.choices(NAMES, k=chance.choice([1, 1, 1, 2, 2, 3]))
    path = "/".join("dir/../a" if part == "up" else part for part in parts)
    return path if chance.random() < 0.7 else f"{root}/{path}"


if __name__ == "__main__":
    top = os.getcwd()
    for seed in range(int(sys.argv[1])):
        chance, root = random.Random(seed), f"{top}/{seed}/root"
        for _ in range(40):
            os.chdir(root)
            name, path, other = chance.choice(list(ACTIONS)), random_path(chance), random_path(chance)
            try:
                result = ACTIONS[name](path, other)
            except OSError as error:
                result = errno.errorcode.get(error.errno)
            print(seed, name, path.replace(root, "ROOT"), other.replace(root, "ROOT"), result)
        print(seed, describe(root))
