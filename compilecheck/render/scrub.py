"""Takes this machine's paths out of files that are meant for sharing. Words outside a path are never touched."""

import contextlib
import getpass
import re
from collections.abc import Iterable
from pathlib import Path

from compilecheck import privacy
from compilecheck.folders import cache

# A slash after a name or a bracket divides. A path may follow a compiler's flag, an escaped line end or a scheme.
_START = r"(?:(?<![\w.)\]/])|(?<=-[IL])|(?<=\\[nt])|(?<=file://))"
_INSIDE = r"[^\s\"'():,]{0,300}"
_PRIVATE_FOLDERS = [
    (re.compile(rf"(?=/){_START}/{_INSIDE}/(?:site|dist)-packages/"), ".../"),
    (re.compile(rf"(?=/){_START}/{_INSIDE}/compilecheck-\w+/(?:tmp\w+/)?"), ".../"),
]
_HOME = re.compile(rf"(?=/){_START}/(?:home|Users)/[\w.@+-]+")
_PATH = re.compile(rf"(?=[/.]){_START}(?:\.\.\.)?(?:/[\w.@+~-]+)+")


def scrub(text: str, folders: Iterable[Path] = ()) -> str:
    """Without home folders, the given folders, the user's name in any other path, or secrets."""
    for pattern, replacement in _PRIVATE_FOLDERS:
        text = pattern.sub(replacement, text)
    always = (Path.cwd(), Path.home(), cache(), Path(__file__).parents[2])
    known = {str(folder) for folder in (*folders, *always)} - {"/"}
    for folder in sorted(known, key=len, reverse=True):
        text = re.sub(rf"(?=/){_START}{re.escape(folder)}(?![\w.-])", "...", text)
    text = _HOME.sub("...", privacy.hide(text))
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        text = _without_user(text, getpass.getuser())
    return text


def without_variables(trace: str) -> str:
    """torch's trace log sets every variable with TORCH, DYNAMO, INDUCTOR or TRITON in its name, whatever it holds."""
    return re.sub(r"(?m)^\t?os\.environ\['[^'\n]*'\] = '[^']*'.*\n", "", trace)


def _without_user(text: str, user: str) -> str:
    """Renames folders such as /scratch/NAME, /data/NAME-runs and /tmp/torchinductor_NAME."""
    name = re.compile(rf"(?<=[/_-]){re.escape(user)}(?=[_-][^/]*/|/|$)")

    def renamed(path: re.Match[str]) -> str:
        # A top folder is the system's, as are torch's own, even for a user called `dev` or `torch`.
        top = re.match(r"\.\.\./(?:torch|triton)/.*|\.\.\.|/[^/]*", path[0])
        kept = top.end() if top else 0
        return path[0][:kept] + name.sub("user", path[0][kept:])

    return _PATH.sub(renamed, text).replace(f"torchinductor_{user}", "torchinductor_user")
