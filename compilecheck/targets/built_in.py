"""Where the built-in scenarios are: inside the installed package, or beside it in a checkout."""

import functools
from pathlib import Path


@functools.cache
def built_in_folder() -> Path:
    package = Path(__file__).resolve().parent.parent
    installed = package / "_scenarios"
    return installed if installed.is_dir() else package.parent / "scenarios"


def built_in_names() -> list[str]:
    return sorted(path.stem for path in built_in_folder().glob("[!_]*.py"))
