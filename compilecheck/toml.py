"""Reads a TOML file, with a user's error for a bad one."""

import sys
from pathlib import Path
from typing import Any

from compilecheck import reading
from compilecheck.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MOST_CHARS = 8 << 20


def text_of(path: Path) -> str:
    return reading.whole_text(path, _MOST_CHARS)


def read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text_of(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
