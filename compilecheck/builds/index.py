"""Which torch builds there are: releases through uv, nightlies from their PEP 503 listing."""

import configparser
import datetime
import os
import platform
import re
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path

from packaging import tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from compilecheck import machine
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.settings import without_credentials

NIGHTLY_INDEX = "https://download.pytorch.org/whl/nightly"
STALE_DAYS = 7  # days go missing and variants lag, but not by this much
OLDEST = Version("2.9.0.dev0")
_CUDA_VARIANTS = {"cu126", "cu128", "cu130", "cu132"}  # tried even if the root page does not list them
_DATE = re.compile(r"(20\d\d)-?(\d\d)-?(\d\d)")


@dataclass(frozen=True)
class Build:
    version: Version
    index: str | None = None  # a nightly's own index

    def __str__(self) -> str:
        return self.version.public

    @property
    def date(self) -> datetime.date | None:
        return _date(str(self.version.dev or ""))


def _date(text: str) -> datetime.date | None:
    try:
        return datetime.date(*map(int, found.groups())) if (found := _DATE.fullmatch(text)) else None
    except ValueError:
        return None


def is_nightly(spec: str) -> bool:
    return spec == "nightly" or ".dev" in spec or bool(_DATE.fullmatch(spec))


def uv(
    *args: str, text: str | None = None, variables: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    environment = _pip_settings() | dict(os.environ) | (variables or {})
    return subprocess.run([find_uv_bin(), *args], input=text or "", capture_output=True, text=True, env=environment)


def _pip_settings() -> dict[str, str]:
    """uv reads its own settings but not pip's, which is where many people's index is."""
    home = Path.home()
    folders: list[str | Path] = [
        *os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":"),
        os.environ.get("XDG_CONFIG_HOME", home / ".config"),
    ]
    files = [Path("/etc/pip.conf"), home / ".pip/pip.conf", *(Path(folder, "pip/pip.conf") for folder in folders)]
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
    return {} if {"UV_DEFAULT_INDEX", "UV_INDEX"} & set(os.environ) else found


class Index:
    """`url` replaces the default: the nightly root for nightlies, the package index for releases."""

    def __init__(self, url: str | None, for_gpu: bool) -> None:
        self.url, self.for_gpu = url and url.rstrip("/"), for_gpu
        self._nightlies: list[Build] | None = None

    def resolve(self, spec: str) -> Build:
        if spec == "latest":
            return self._release("torch") or self._none("any torch release")
        if not is_nightly(spec):
            version = _version(spec)
            wanted = f"torch=={version}.*" if len(version.release) == 2 else f"torch=={version}"
            newest = self._release(wanted)
            return (
                Build(newest.version if len(version.release) == 2 else version, self.url)
                if newest
                else self._none(f"torch {spec}")
            )
        builds = self.nightlies()
        if spec == "nightly":
            age = (datetime.date.today() - (builds[-1].date or datetime.date.min)).days
            if age > STALE_DAYS:
                raise NoVerdict(
                    f"The newest nightly, {builds[-1]}, is {age} days old. To run it anyway, use --torch {builds[-1]}."
                )
            return builds[-1]
        for build in builds:
            if (
                build.date == _date(spec)
                if _DATE.fullmatch(spec)
                else _version(spec) in (build.version, Version(str(build)))
            ):
                return build
        raise UsageError(
            f"The index has no nightly {spec}. It lists {builds[0].date} to {builds[-1].date}, with some days missing."
        )

    def between(self, first: str, last: str) -> list[Build]:
        if is_nightly(first) != is_nightly(last):
            raise UsageError("Both ends of --versions must be releases, or both nightlies.")
        if is_nightly(first):
            start, end = (self._day(spec) for spec in (first, last))
            builds = [build for build in self.nightlies() if build.date and start <= build.date <= end]
            reverse = start > end
        else:
            oldest, newest = self.resolve(first), self.resolve(last)
            builds, reverse = [newest], oldest.version > newest.version
            while older := self._release(f"torch>={oldest},<{builds[0]}"):
                builds.insert(0, older)
        if reverse:
            raise UsageError(f"The range {first}:{last} is reversed. Did you mean {last}:{first}?")
        if len(builds) < 2:
            raise UsageError(f"The index has {len(builds)} builds in {first}:{last}; a bisection needs two.")
        return builds

    def _day(self, spec: str) -> datetime.date:
        day = self.resolve(spec).date if spec == "nightly" else _date(spec) or _date(spec.rpartition("dev")[2][:8])
        if day is None:
            raise UsageError(f"Cannot read a date in '{spec}'. Write it like 2026-05-01.")
        return day

    def _none(self, what: str) -> Build:
        latest = self._release("torch")
        hint = f"The newest is {latest}." if latest else "Check --index and your index settings."
        raise UsageError(f"The index has no {what} for Python {platform.python_version()}. {hint}")

    def _release(self, requirement: str) -> Build | None:
        options = ["--no-deps", "--no-header", "--no-annotate", "--prerelease=disallow", "--python", sys.executable]
        done = uv(
            "pip", "compile", "-", *options, *(["--default-index", self.url] if self.url else []), text=requirement
        )
        if found := re.search(r"^torch==(\S+)", done.stdout, re.MULTILINE):
            return Build(Version(Version(found[1]).public), self.url)
        if "No solution found" in done.stderr:
            return None
        raise NoVerdict(f"Cannot read the package index: {without_credentials(done.stderr.strip()[-400:])}")

    def nightlies(self) -> list[Build]:
        """Oldest first, of the variant that fits this machine."""
        if self._nightlies is None:
            self._nightlies = self._list_nightlies()
        return self._nightlies

    def _list_nightlies(self) -> list[Build]:
        root = self.url or NIGHTLY_INDEX
        # An index that names its variant is used as it is.
        candidates = [root] if re.search(r"/(cpu|cu\d+|rocm[\d.]+|xpu)$", root) else [*self._variants(root), root]
        listed = [builds for url in candidates if (builds := _listing(url))]
        if not listed:
            raise NoVerdict(f"{without_credentials(root)} lists no torch nightly for this Python and platform.")
        # A retired variant keeps its last builds for a while.
        freshest = max(builds[-1].date or datetime.date.min for builds in listed)
        return next(each for each in listed if (freshest - (each[-1].date or freshest)).days <= STALE_DAYS)

    def _variants(self, root: str) -> list[str]:
        if not self.for_gpu:
            return [f"{root}/cpu"]
        # A GPU profile needs the Triton that only the CUDA wheels pin, but no driver.
        driver = machine.cuda_driver_version() or (99, 0)
        names = {part for link in _links(f"{root}/") for part in re.findall(r"\bcu\d{3}\b(?=/|$)", link)}
        usable = [name for name in names | _CUDA_VARIANTS if (12, 6) <= (int(name[2:4]), int(name[4])) <= driver]
        return [f"{root}/{name}" for name in sorted(usable, reverse=True)]


def _version(spec: str) -> Version:
    try:
        version = Version(spec)
    except InvalidVersion:
        raise UsageError(f"'{spec}' is no torch version. Use one like 2.12.1, latest, nightly or 2026-05-01.") from None
    if version < OLDEST:
        raise UsageError(f"torch {spec} is too old: compilecheck supports 2.9 and later.")
    return version


def _links(url: str) -> list[str]:
    links: list[str] = []

    class Anchors(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            if tag == "a" and "data-yanked" not in dict(attrs):
                links.append(urllib.parse.unquote((dict(attrs).get("href") or "").partition("#")[0]))

    parts, plain = urllib.parse.urlsplit(url), without_credentials(url)
    passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
    if parts.username:
        passwords.add_password(
            None, plain, urllib.parse.unquote(parts.username), urllib.parse.unquote(parts.password or "")
        )
    try:
        with urllib.request.build_opener(urllib.request.HTTPBasicAuthHandler(passwords)).open(
            plain, timeout=60
        ) as page:
            Anchors().feed(page.read(64 << 20).decode(errors="replace"))
    except (OSError, ValueError) as error:
        if getattr(error, "code", None) not in (403, 404):  # S3 answers 403 for what it does not have
            raise NoVerdict(
                f"Cannot reach {plain}: {getattr(error, 'reason', error)}. Check the network, or set --index."
            ) from None
    return links


def _listing(url: str) -> list[Build]:
    supported, versions = set(tags.sys_tags()), set()
    for link in _links(f"{url}/torch/"):
        try:
            name, version, _, wheel_tags = parse_wheel_filename(link.rpartition("/")[2])
        except InvalidWheelFilename:
            continue
        if name == "torch" and wheel_tags & supported and Build(version).date:
            versions.add(version)
    return sorted((Build(version, url) for version in versions), key=lambda build: (build.date, build.version))
