"""The packages that `--with` adds to a build."""

import datetime
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import InvalidRequirement, Requirement

from compilecheck.builds import listing
from compilecheck.builds.index import Build
from compilecheck.errors import UsageError

COMPANIONS = ("torchvision", "torchaudio")  # compiled against one torch, and published with it
# Where no release goes with a torch, uv would otherwise go back to one so old that it pins none.
RECENT = {"torchvision": "torchvision>0.23", "torchaudio": "torchaudio>2.8"}
_NOT_SOURCE = re.compile(r"\..*|__pycache__|build|dist|.*\.egg-info")


def _requirement(package: str) -> Requirement | None:
    try:
        return None if package.endswith((".whl", ".tar.gz")) and Path(package).is_file() else Requirement(package)
    except InvalidRequirement:
        return None


def _local_path(package: str) -> Path | None:
    if requirement := _requirement(package):
        url = urlsplit(requirement.url or "")
        return Path(url2pathname(url.path)) if url.scheme == "file" else None
    path = Path(re.sub(r"\[[\w, -]+\]$", "", package))
    if not path.exists():
        raise UsageError(f"--with {package} is neither a requirement nor a path.")
    return path


def absolute(packages: Sequence[str]) -> list[str]:
    """Two projects may both say `./lib`, and mean different code."""
    return [os.path.abspath(each) if _local_path(each) and not _requirement(each) else each for each in packages]


def fingerprint(packages: Sequence[str]) -> str:
    """Changes whenever a file of a local package does. Empty if none is local."""
    files = [file for path in filter(None, map(_local_path, packages)) for file in _files(path) if file.is_file()]
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files)]
    return hashlib.sha256(ascii(stamps).encode()).hexdigest() if stamps else ""


def _files(path: Path) -> Iterator[Path]:
    yield path
    for folder, inner, names in os.walk(path):
        is_environment = "pyvenv.cfg" in names
        inner[:] = [] if is_environment else [name for name in inner if not _NOT_SOURCE.fullmatch(name)]
        yield from (Path(folder, name) for name in names)


def companion_pins(build: Build, packages: Sequence[str]) -> list[list[str]]:
    """Constraints to try in turn, so that a nightly gets its companions' nightlies, whoever asks for them."""
    if not (build.date and build.index and packages):
        return [[]]
    chosen = {each.name for each in map(_requirement, packages) if each and (each.url or "==" in str(each.specifier))}
    listed = {
        name: {
            Build(each).date: each for each in listing.versions(build.index, name) if each.local == build.version.local
        }
        for name in COMPANIONS
        if name not in chosen
    }
    # A companion that is built before the day's torch is up requires that of the day before.
    days = (build.date, build.date + datetime.timedelta(1))
    return [
        [f"{name}=={dated[day]}" if day in dated else f"{name}<0" for name, dated in listed.items()] for day in days
    ]
