"""Turns pip's settings into uv's. uv does not read them, and they are where many people's index is."""

import configparser
import os
import sys
from pathlib import Path

import platformdirs

_VARIABLES = {
    "index-url": ["UV_INDEX_URL"],
    "extra-index-url": ["UV_EXTRA_INDEX_URL"],
    "trusted-host": ["UV_INSECURE_HOST"],
    "proxy": ["HTTP_PROXY", "HTTPS_PROXY"],
    "cert": ["SSL_CERT_FILE"],
    "client-cert": ["SSL_CLIENT_CERT"],
}


def _files() -> list[Path]:
    """Weakest first."""
    given = os.environ.get("PIP_CONFIG_FILE", "")
    if given == os.devnull:
        return []
    system = [Path(folder, "pip.conf") for folder in platformdirs.site_config_dir("pip", multipath=True).split(":")]
    user = [Path.home() / ".pip/pip.conf", platformdirs.user_config_path("pip") / "pip.conf"]
    if os.path.isfile(given):
        user = []
    return [*system, Path("/etc/pip.conf"), *user, Path(sys.prefix, "pip.conf"), Path(given)]


def _settings() -> dict[str, str]:
    config = configparser.RawConfigParser(strict=False)
    try:
        config.read(_files())
    except configparser.Error:
        return {}
    given = [pair for section in ("global", "install") if section in config for pair in config.items(section)]
    given += [(name.removeprefix("PIP_"), value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value.strip() for name, value in given}


def forbids_indexes() -> bool:
    return configparser.RawConfigParser.BOOLEAN_STATES.get(_settings().get("no-index", "").lower(), False)


def as_variables() -> dict[str, str]:
    settings = _settings()
    found: dict[str, str] = {}
    for key, names in _VARIABLES.items():
        if value := " ".join(settings.get(key, "").split()):
            found |= dict.fromkeys(names, os.path.expanduser(value))
    if "UV_EXTRA_INDEX_URL" in found:
        found["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # which is how pip treats them
    links = map(os.path.expanduser, settings.get("find-links", "").split())
    # pip passes over a folder that is missing, where uv would stop.
    if present := [link for link in links if "://" in link or os.path.exists(link)]:
        found["UV_FIND_LINKS"] = ",".join(present)
    return found
