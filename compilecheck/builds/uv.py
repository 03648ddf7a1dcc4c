"""Runs uv with the user's index settings, and without those that choose versions.

A project's overrides, constraints and cut-off dates are about the torch that it ships with. Applied to our builds,
they would swap the torch under test for that one, or forbid it. uv cannot be told to pass over them. So it reads and
merges its settings itself, but gets a copy with only the index settings in place of the project's file, and of any
other file that chooses versions.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
import tomli_w
from uv import find_uv_bin

from compilecheck import toml
from compilecheck.builds import pip

_PLACES = {"index", "index-url", "extra-index-url", "find-links"}
_ACCESS = {"no-index", "index-strategy", "keyring-provider", "allow-insecure-host", "native-tls", "system-certs"}
_NETWORK = {"http-proxy", "https-proxy", "no-proxy", "offline"}
_CHOOSES_VERSIONS = re.compile(
    r"(override|constraint|exclude)-dependencies|dependency-metadata|exclude-newer|required-version|resolution"
    r"|prerelease|torch-backend|upgrade|require-hashes|no-deps|target|prefix|system$|python-(version|platform)"
)
_KEPT_VARIABLES = re.compile(
    r"INDEX|FIND_LINKS|KEYRING|CREDENTIALS|TOKEN|ENDPOINT|INSECURE_HOST|TLS|CERTS|HTTP|OFFLINE|CONCURRENT|CACHE"
    r"|LINK_MODE|CONFIG"
)
_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL")


@dataclass(frozen=True)
class _File:
    path: Path
    table: dict[str, Any]
    variable: str | None = None  # leads uv to this file; a project's has none

    @property
    def settings(self) -> dict[str, Any]:
        return self.table | self.table.get("pip", {})

    @property
    def names_an_index(self) -> bool:
        """An explicit index serves only the packages that a project pins to it."""
        general = [each for each in self.settings.get("index", []) if not each.get("explicit")]
        return bool(general or {"index-url", "extra-index-url", "no-index"} & set(self.settings))

    @property
    def chooses_versions(self) -> bool:
        dated_index = any("exclude-newer" in each for each in self.settings.get("index", []))
        return dated_index or any(map(_CHOOSES_VERSIONS.match, self.settings))


def run(
    *args: str,
    text: str = "",
    constraints: Sequence[str] = (),
    variables: dict[str, str] | None = None,
    first_index: str | None = None,
    links: Sequence[str] = (),
) -> subprocess.CompletedProcess[str]:
    """`first_index` and `links`, which are pages of wheels, come in addition to the user's own."""
    files = _files()
    environment = user_variables() | {"UV_PYTHON_DOWNLOADS": "never"} | (variables or {})
    if not environment.get("UV_FIND_LINKS"):
        environment.pop("UV_FIND_LINKS", None)
    if first_index:
        environment["UV_INDEX"] = f"{first_index} {environment.get('UV_INDEX', '')}".strip()
    if links:
        environment["UV_FIND_LINKS"] = ",".join(filter(None, [*links, environment.get("UV_FIND_LINKS")]))
    with tempfile.TemporaryDirectory() as folder:
        environment |= _write_copies(files, Path(folder))
        command = [find_uv_bin(), *args, "--project", folder, "--color=never"]
        if args[0] == "pip" and not first_index and not _has_an_index(files) and pip.forbids_indexes():
            command.append("--no-index")
        if constraints:
            Path(folder, "constraints.txt").write_text("\n".join(constraints))
            command += ["--constraints", f"{folder}/constraints.txt"]
        return subprocess.run(command, input=text, capture_output=True, text=True, env=environment)


def user_variables() -> dict[str, str]:
    """The environment, with pip's settings in it unless uv has an index of its own."""
    own = {
        name: value for name, value in os.environ.items() if not name.startswith("UV_") or _KEPT_VARIABLES.search(name)
    }
    return own if _has_an_index(_files()) else pip.as_variables() | own


def _has_an_index(files: Sequence[_File]) -> bool:
    return any(map(os.environ.get, _INDEX_VARIABLES)) or any(file.names_an_index for file in files)


def _files() -> list[_File]:
    """Those that uv would read: the project's, the user's and the system's."""
    if given := os.environ.get("UV_CONFIG_FILE"):
        return [_File(Path(given).absolute(), toml.read(Path(given)), "UV_CONFIG_FILE")]
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true"):
        return []
    found = _project_file()
    system = [*platformdirs.site_config_dir("uv", multipath=True).split(":"), "/etc/uv"]
    for variable, folders in (("XDG_CONFIG_HOME", [platformdirs.user_config_dir("uv")]), ("XDG_CONFIG_DIRS", system)):
        if path := next(filter(os.path.isfile, (Path(folder, "uv.toml") for folder in folders)), None):
            found.append(_File(path, toml.read(path), variable))
    return found


def _project_file() -> list[_File]:
    """The nearest, if there is one. A workspace's root speaks for its members."""
    found = []
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (path := folder / "uv.toml").is_file():
            found.append(_File(path, toml.read(path)))
        elif (path := folder / "pyproject.toml").is_file() and (table := toml.read(path).get("tool", {}).get("uv")):
            found.append(_File(path, table))
    roots = [file for file in found if "workspace" in file.table]
    return (roots or found)[:1]


def _write_copies(files: Sequence[_File], folder: Path) -> dict[str, str]:
    """Makes the folder a project, and returns the variables that lead uv to the other copies."""
    project, variables = {}, {}
    for file in files:
        settings = _index_settings(file.table, file.path.parent)
        if file.variable is None:
            project = settings
        elif file.chooses_versions:
            copy = folder / file.variable / "uv" / "uv.toml"
            copy.parent.mkdir(parents=True)
            copy.write_text(tomli_w.dumps(settings), encoding="utf-8")
            variables[file.variable] = str(copy if file.variable == "UV_CONFIG_FILE" else copy.parents[1])
    # As the root of a workspace, it ends uv's search through the folders above.
    text = tomli_w.dumps({"tool": {"uv": project | {"workspace": {}}}})
    (folder / "pyproject.toml").write_text(text, encoding="utf-8")
    return variables


def _index_settings(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    kept = {key: value for key, value in table.items() if key in _ACCESS | _NETWORK}
    kept |= {key: _anchored(value, folder) for key, value in table.items() if key in _PLACES}
    if "pip" in table:
        kept["pip"] = _index_settings(table["pip"], folder)
    return kept


def _anchored(value: Any, folder: Path) -> Any:
    """An index may be a path, which counts from the file that names it."""
    if isinstance(value, list):
        return [_anchored(each, folder) for each in value]
    if isinstance(value, dict):
        kept = {key: each for key, each in value.items() if key != "exclude-newer"}
        return kept | {"url": _anchored(value.get("url", ""), folder)}
    return str(folder / value) if isinstance(value, str) and "://" not in value else value
