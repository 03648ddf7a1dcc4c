"""Brings the packages of the user's own Python along into a build, without installing or copying them.

A thin environment inside the build's has a link to each of those packages, and a path to the build's own. So both
torches meet the very same libraries, editable and private ones included, and other users of the build see none.
"""

import hashlib
import importlib.metadata
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from compilecheck.builds.extras import COMPANIONS

_ASK = "import json, sys; print(json.dumps([sys.version_info[:2], sys.path]))"
_PART_OF_TORCH = re.compile(r"torch|(pytorch-)?triton(-\w+)?|nvidia-(cu|nccl|nvjitlink|nvshmem|nvtx).*")
_NOTES = "notes.json"


@dataclass(frozen=True)
class OwnPackages:
    python: str
    version: tuple[int, ...]
    sites: list[str]  # the folders that it imports installed packages from, in order

    @classmethod
    def of(cls, python: str) -> "OwnPackages":
        printed = subprocess.run([python, "-c", _ASK], capture_output=True, text=True, check=True).stdout
        version, path = json.loads(printed.splitlines()[-1])
        sites = [each for each in path if each.endswith(("site-packages", "dist-packages")) and os.path.isdir(each)]
        return cls(python, tuple(version), list(dict.fromkeys(sites)))

    @property
    def distributions(self) -> dict[str, importlib.metadata.Distribution]:
        return _distributions(self.sites)


def joined(build: Path, own: OwnPackages, own_numpy: bool, add: Callable[[str], bool]) -> tuple[Path, list[str]]:
    """The thin environment, and what the user should know of it. Hold the build's lock.

    `add` tries to install a package into the build.
    """
    if own.version != sys.version_info[:2]:
        theirs = ".".join(map(str, own.version))
        return build, [f"Your packages are for Python {theirs}, so they stay behind. Run compilecheck with that."]
    folder = _folder(build, own, own_numpy)
    if not (folder / _NOTES).exists():
        tied = _tied_to_torch(own, build)
        notes = [
            f"Your {name} works only with your own torch, so it stays behind. To install another, add --with {name}."
            for name in tied
            if not (name in COMPANIONS and add(name))
        ]
        folder = _folder(build, own, own_numpy)  # the build may have gained packages
        shutil.rmtree(folder, ignore_errors=True)
        _create(folder, build, own, _links(build, own, tied, own_numpy), notes)
    return folder, json.loads((folder / _NOTES).read_text())


def _site(environment: Path) -> Path:
    return environment / "lib" / f"python{sys.version_info.major}.{sys.version_info.minor}" / "site-packages"


def _folder(build: Path, own: OwnPackages, own_numpy: bool) -> Path:
    """It has the build's name, under which the precompiled header is cached."""
    listings = [(site, sorted(set(os.listdir(site)) - {"__pycache__"})) for site in (*own.sites, str(_site(build)))]
    return build / "joined" / hashlib.sha256(json.dumps([listings, own_numpy]).encode()).hexdigest()[:8] / build.name


def _distributions(sites: Iterable[str | Path]) -> dict[str, importlib.metadata.Distribution]:
    found = importlib.metadata.distributions(path=[str(site) for site in sites])
    return {canonicalize_name(each.name): each for each in reversed(list(found)) if each.name}


def _tied_to_torch(own: OwnPackages, build: Path) -> list[str]:
    """Those that were compiled against the user's torch, and that the build has no copy of."""
    present = _distributions([_site(build)])
    return [
        name
        for name, each in own.distributions.items()
        if name not in present and (name in COMPANIONS or any(map(_pins_torch, each.requires or ())))
    ]


def _pins_torch(text: str) -> bool:
    try:
        needed = Requirement(text)
    except InvalidRequirement:
        return False
    applies = not needed.marker or needed.marker.evaluate({"extra": ""})
    return needed.name == "torch" and applies and any(each.operator in ("==", "===") for each in needed.specifier)


def _links(build: Path, own: OwnPackages, tied: list[str], own_numpy: bool) -> dict[str, Path]:
    """The build keeps what it has. Only numpy is the user's, since their packages may be compiled against it."""
    present, distributions = _distributions([_site(build)]), own.distributions
    hidden = set(os.listdir(_site(build))) | {"__pycache__"}
    for name, each in distributions.items():
        if name == "numpy" and own_numpy:
            hidden -= _top_level(each) - {"__pycache__"}
        elif name in tied or _PART_OF_TORCH.fullmatch(name):
            hidden |= _top_level(each)
        elif name in present:
            hidden |= {entry for entry in _top_level(each) if entry.endswith(("-info", ".pth"))}
    entries = [entry for site in reversed(own.sites) for entry in Path(site).iterdir()]
    return {each.name: each for each in entries if each.name not in hidden and not _names_a_site(each, own.sites)}


def _top_level(distribution: importlib.metadata.Distribution) -> set[str]:
    """Read as text, because `files` looks at each of torch's ten thousand."""
    lines = (distribution.read_text("RECORD") or distribution.read_text("top_level.txt") or "").splitlines()
    return {re.split("[/,]", line)[0] for line in lines}


def _names_a_site(entry: Path, sites: list[str]) -> bool:
    """Such a file would bring the user's own torch along."""
    return entry.suffix == ".pth" and any(os.fsencode(site) in entry.read_bytes() for site in sites)


def _create(folder: Path, build: Path, own: OwnPackages, links: dict[str, Path], notes: list[str]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as parent:
        draft = Path(parent, folder.name)
        _site(draft).mkdir(parents=True)
        for name, entry in links.items():
            (_site(draft) / name).symlink_to(entry)
        # Its name sorts first, so that no editable install of the user's comes before the build's torch.
        (_site(draft) / "!build.pth").write_text(f"import site; site.addsitedir({str(_site(build))!a})\n")
        shutil.copy(build / "pyvenv.cfg", draft)
        (draft / "bin").mkdir()
        for python in (build / "bin").glob("python*"):
            shutil.copy(python, draft / "bin", follow_symlinks=False)
        _write_commands(draft / "bin", folder / "bin" / "python", [_site(draft), _site(build)])
        (draft / _NOTES).write_text(json.dumps(notes))
        draft.rename(folder)


def _write_commands(folder: Path, python: Path, sites: list[Path]) -> None:
    """A shell script that starts `torchrun` or `accelerate` must get this Python too."""
    for distribution in _distributions(sites).values():
        for each in distribution.entry_points.select(group="console_scripts"):
            if not (path := folder / each.name).exists():
                # The second line is a command to the shell and a string to Python, so either can run the file.
                path.write_text(
                    f"#!/bin/sh\n'''exec' {shlex.quote(str(python))} \"$0\" \"$@\"\n' '''\n"
                    f"import pkgutil, sys\nif __name__ == '__main__':\n"
                    f"    sys.exit(pkgutil.resolve_name('{each.module}:{each.attr}')())\n"
                )
                path.chmod(0o755)
