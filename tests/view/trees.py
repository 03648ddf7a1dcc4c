import os
import sys
from pathlib import Path

HERE = Path(__file__).parent
RESTRICTED = [sys.executable, str(HERE / "restricted.py")]
MACHINES = {"as it is": [], "without namespaces": RESTRICTED}


def snapshot(folder="."):
    """Any change to a file, even to its mode or its number of links, moves its ctime."""
    found = {}
    for path in [Path(folder), *Path(folder).rglob("*")]:
        status = path.lstat()
        content = path.read_bytes() if path.is_file() else None
        found[str(path)] = (status.st_mode, status.st_mtime_ns, status.st_ctime_ns, content)
    return found


def make(files):
    for name, text in files.items():
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        Path(name).write_text(text)
