"""Runs uv with the user's index settings, and none of their other ones.

A project's overrides, constraints and cut-off dates are about the torch that it ships with. Applied
to our builds, they would swap the torch under test for that one, or forbid it.
"""

import configparser
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tomli_w
from uv import find_uv_bin

from compilecheck import toml

_WHERE = {"index", "index-url", "extra-index-url", "no-index"}
_HOW = {"find-links", "index-strategy", "keyring-provider", "allow-insecure-host", "native-tls", "system-certs"}
_NETWORK = {"http-proxy", "https-proxy", "no-proxy", "offline"}
_KEPT_VARIABLES = re.compile(
    r"INDEX|FIND_LINKS|KEYRING|CREDENTIALS|TOKEN|ENDPOINT|INSECURE_HOST|TLS|CERTS|HTTP|OFFLINE|CONCURRENT|CACHE|LINK_MODE"
)


def run(
    *args: str, text: str = "", constraints: Sequence[str] = (), variables: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    settings = _index_settings()
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("UV_") or _KEPT_VARIABLES.search(name)
    }
    if not ({"UV_DEFAULT_INDEX", "UV_INDEX"} & set(environment) or _names_an_index(settings)):
        environment = _pip_settings() | environment
    environment["UV_PYTHON_DOWNLOADS"] = "never"
    # With an empty folder for its project, uv finds no settings of its own accord.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "uv.toml").write_text(tomli_w.dumps(settings), encoding="utf-8")
        command = [find_uv_bin(), *args, "--config-file", f"{folder}/uv.toml", "--project", folder, "--color=never"]
        if constraints:
            Path(folder, "constraints.txt").write_text("\n".join(constraints))
            command += ["--constraints", f"{folder}/constraints.txt"]
        return subprocess.run(command, input=text, capture_output=True, text=True, env=environment | (variables or {}))


def _names_an_index(settings: dict[str, Any]) -> bool:
    """An explicit index serves only the packages that a project pins to it."""
    return any(
        key != "index" or not all(each.get("explicit") for each in settings[key]) for key in _WHERE & {*settings}
    )


def _config_folders() -> list[Path]:
    """The user's, then the system's."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"), *map(Path, system)]


def _tables() -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each table of settings that uv would read, with its folder, strongest first."""
    if given := os.environ.get("UV_CONFIG_FILE"):
        yield Path(given).absolute().parent, toml.read(Path(given))
        return
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true"):
        return
    project = []
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "uv.toml").is_file():
            project.append((folder, toml.read(folder / "uv.toml")))
        elif (folder / "pyproject.toml").is_file():
            project.append((folder, toml.read(folder / "pyproject.toml").get("tool", {}).get("uv")))
    # A workspace's root speaks for its members.
    yield from sorted(((at, table) for at, table in project if table), key=lambda each: "workspace" not in each[1])[:1]
    user, *system = (folder / "uv" / "uv.toml" for folder in [*_config_folders(), Path("/etc")])
    for path in [*filter(Path.is_file, [user]), *[*filter(Path.is_file, system)][:1]]:
        yield path.parent, toml.read(path)


def _index_settings() -> dict[str, Any]:
    """Merged as uv does: lists are joined, and of other values the strongest wins."""
    merged: dict[str, Any] = {}
    for folder, table in _tables():
        for key, value in [*table.get("pip", {}).items(), *table.items()]:
            if key in ("index", "index-url", "extra-index-url", "find-links"):
                value = _anchored(value, folder)
            if key in _WHERE | _HOW | _NETWORK:
                merged[key] = merged.get(key, []) + value if isinstance(value, list) else merged.get(key, value)
    if "index" in merged:  # one file may name an index only once, and have only one default
        named: dict[str, Any] = {}
        for each in merged["index"]:
            named.setdefault("" if each.get("default") else each.get("name") or each.get("url"), each)
        merged["index"] = list(named.values())
    return merged


def _anchored(value: Any, folder: Path) -> Any:
    """An index may be a path, which counts from the file that names it."""
    if isinstance(value, list):
        return [_anchored(each, folder) for each in value]
    if isinstance(value, dict):
        kept = {key: each for key, each in value.items() if key != "exclude-newer"}
        return kept | {"url": _anchored(value.get("url", ""), folder)}
    return str(folder / value) if isinstance(value, str) and "://" not in value else value


def _pip_settings() -> dict[str, str]:
    """uv reads its own settings but not pip's, which is where many people's index is."""
    files = [Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf"]
    files += [folder / "pip/pip.conf" for folder in reversed(_config_folders())]
    config = configparser.RawConfigParser(strict=False)
    try:
        config.read([*files, Path(sys.prefix, "pip.conf"), os.environ.get("PIP_CONFIG_FILE", "")])
    except configparser.Error:
        return {}
    found = {}
    for key, name in (("index-url", "INDEX_URL"), ("extra-index-url", "EXTRA_INDEX_URL")):
        saved = config.get("install", key, fallback=None) or config.get("global", key, fallback="")
        if value := " ".join(os.environ.get(f"PIP_{name}", saved).split()):
            found[f"UV_{name}"] = value
    if "UV_EXTRA_INDEX_URL" in found:
        found["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # which is how pip treats them
    return found
