"""Which torch builds there are, and which of them fits this machine."""

import datetime
import platform
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from compilecheck.builds import listing, uv
from compilecheck.builds.hardware import Cuda, Hardware, usual_cuda
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.privacy import without_credentials

RELEASE_INDEX = "https://download.pytorch.org/whl"
NIGHTLY_INDEX = f"{RELEASE_INDEX}/nightly"
STALE_DAYS = 7  # days go missing and variants lag, but not by this much
OLDEST = Version("2.9.0.dev0")
_DATE = re.compile(r"(20\d\d)-?(\d\d)-?(\d\d)")


@dataclass(frozen=True)
class Build:
    version: Version
    index: str | None = None  # where it comes from, if not from the user's own index

    def __str__(self) -> str:
        return self.version.public

    @property
    def date(self) -> datetime.date | None:
        return _date(str(self.version.dev or ""))

    @property
    def cuda(self) -> Cuda | None:
        """If its version names one."""
        return listing.cuda_of(listing.variant_of(self.version))


def _date(text: str) -> datetime.date | None:
    try:
        return datetime.date(*map(int, found.groups())) if (found := _DATE.fullmatch(text)) else None
    except ValueError:
        return None


def is_nightly(spec: str) -> bool:
    return spec == "nightly" or ".dev" in spec or bool(_DATE.fullmatch(spec))


class Index:
    """`url` replaces the default: the nightly root for nightlies, the package index for releases.

    A `simulated` GPU needs the Triton that only the CUDA builds pin, but no driver.
    """

    def __init__(self, url: str | None, for_gpu: bool, simulated: bool = False) -> None:
        self.url, self.for_gpu = url and url.rstrip("/"), for_gpu
        self.notes: list[str] = []  # where the answer is less than what was asked for
        self._hardware = Hardware.here() if for_gpu and not simulated else Hardware()
        self._nightlies: list[Build] | None = None

    def resolve(self, spec: str) -> Build:
        if spec == "latest":
            return self._fitting(self._latest())
        if not is_nightly(spec):
            version = _version(spec)
            series = len(version.release) == 2
            found = self._release(f"torch=={version}.*" if series else f"torch=={version}")
            if found is None:
                raise self._none(f"torch {spec}")
            return self._checked(Build(found, self.url)) if version.local else self._fitting(found)
        builds = self.nightlies()
        if spec == "nightly":
            age = (datetime.date.today() - _day_of(builds[-1])).days
            if age > STALE_DAYS:
                raise NoVerdict(
                    f"The newest nightly, {builds[-1]}, is {age} days old. To run it anyway, use --torch {builds[-1]}."
                )
            return builds[-1]
        if _DATE.fullmatch(spec):
            named = [build for build in builds if build.date == _date(spec)]
        else:
            named = [build for build in builds if _version(spec) in (build.version, Version(str(build)))]
        if not named:
            raise UsageError(f"The index has no nightly {spec}. {self._span()}")
        return named[0]

    def between(self, first: str, last: str) -> list[Build]:
        if is_nightly(first) != is_nightly(last):
            raise UsageError("Both ends of --versions must be releases, or both nightlies.")
        builds = self._nightlies_between(first, last) if is_nightly(first) else self._releases_between(first, last)
        if builds is None:
            raise UsageError(f"The range {first}:{last} is reversed. Did you mean {last}:{first}?")
        if len(builds) < 2:
            span = f" {self._span()}" if is_nightly(first) else ""
            raise UsageError(f"The index has {len(builds)} builds in {first}:{last}; a bisection needs two.{span}")
        return builds

    def _nightlies_between(self, first: str, last: str) -> list[Build] | None:
        start, end, listed = self._day(first), self._day(last), self.nightlies()
        if start > end:
            return None
        if start < _day_of(listed[0]):
            self.notes.append(
                f"The range starts on {start}, but the oldest nightly that the index keeps is from {listed[0].date}. "
                "A change before that day cannot be found among the nightlies; try a range of releases."
            )
        if end > _day_of(listed[-1]):
            self.notes.append(f"The range ends on {end}, but the newest nightly is from {listed[-1].date}.")
        return [build for build in listed if start <= _day_of(build) <= end]

    def _releases_between(self, first: str, last: str) -> list[Build] | None:
        oldest, builds = self.resolve(first), [self.resolve(last)]
        if oldest.version > builds[0].version:
            return None
        while older := self._release(f"torch>={oldest},<{builds[0]}"):
            builds.insert(0, self._fitting(older))
        return builds

    def _span(self) -> str:
        return f"It lists {self.nightlies()[0].date} to {self.nightlies()[-1].date}, with some days missing."

    def _day(self, spec: str) -> datetime.date:
        day = self.resolve(spec).date if spec == "nightly" else _date(spec) or _date(spec.rpartition("dev")[2][:8])
        if day is None:
            raise UsageError(f"Cannot read a date in '{spec}'. Write it like 2026-05-01.")
        return day

    def _none(self, what: str) -> UsageError:
        latest = self._release("torch")
        hint = f"The newest is {latest.public}." if latest else "Check --index and your index settings."
        return UsageError(f"The index has no {what} for Python {platform.python_version()}. {hint}")

    def _resolved(self, requirement: str, *options: str) -> str:
        """What uv would install, one pin a line. Asking uv honours the user's indexes and their credentials."""
        options += ("--no-header", "--no-annotate", "--python", sys.executable)
        # With --index, no other index of the user's may answer for torch.
        index = (
            {"UV_DEFAULT_INDEX": self.url, "UV_INDEX_STRATEGY": "first-index", "UV_FIND_LINKS": ""} if self.url else {}
        )
        done = uv.run("pip", "compile", "-", *options, text=requirement, variables=index, first_index=self.url)
        if done.returncode and "No solution found" not in done.stderr:
            raise NoVerdict(f"Cannot read the package index: {without_credentials(done.stderr.strip()[-400:])}")
        return done.stdout

    def _release(self, requirement: str, *options: str) -> Version | None:
        pins = self._resolved(requirement, "--no-deps", "--prerelease=disallow", *options)
        return max(map(Version, re.findall(r"^torch==(\S+)", pins, re.MULTILINE)), default=None)

    def _latest(self) -> Version:
        found = self._release("torch")
        if found is None:
            raise self._none("any torch release")
        major, minor = sys.version_info[:2]
        for python in (f"{major}.{minor + 1}", f"{major}.{minor + 2}"):
            if (newer := self._release("torch", "--python-version", python)) and newer.release > found.release:
                self.notes.append(
                    f"'latest' means torch {found.public} here, the last release for Python {major}.{minor}. "
                    f"To test {newer.public}, run compilecheck with Python {python}."
                )
                break
        return found

    def _fitting(self, release: Version) -> Build:
        """The build of a release that suits the target, the driver and the cards."""
        found, plain = Build(release, self.url), Build(Version(release.public), self.url)
        if self.url and release.local:
            if listing.names_a_variant(self.url):
                if not self.url.endswith(f"/{listing.variant_of(release)}"):  # from the user's find-links
                    raise self._none(f"torch {plain}")
                return self._checked(found)
            builds = {  # uv took any accelerator's
                name: Build(version, url)
                for name, (url, versions) in listing.by_variant(self.url, self.for_gpu).items()
                for version in versions
                if version.public == release.public
            }
            return builds[self._best(builds, f"torch {plain}")]
        if not self._hardware.driver:
            return plain
        # A release's version need not name its CUDA, but the libraries that it requires do.
        pins = self._resolved(f"torch==={plain}")
        majors = re.findall(r"^nvidia-[\w-]+-cu(\d\d)==", pins, re.MULTILINE)
        problem = self._hardware.problem(usual_cuda(max(map(int, majors), default=0)), release)
        if found.cuda and (problem or not pins):  # the user's own indexes have a variant too
            return self._checked(found)
        if problem:
            hint = f"PyTorch has some releases for CUDA 12: add --index {RELEASE_INDEX}/cu126."
            raise NoVerdict(f"torch {plain} {problem} {hint}")
        return plain

    def _checked(self, build: Build) -> Build:
        if problem := self._hardware.problem(build.cuda, build.version):
            raise NoVerdict(f"torch {build.version} {problem}")
        return build

    def _best(self, variants: Mapping[str, Build], what: str) -> str:
        """Of those that can run, the newest CUDA that the driver fully supports, or else the nearest."""
        cudas = {name: cuda for name in variants if (cuda := listing.cuda_of(name))}
        if cudas:
            problems = {name: self._hardware.problem(cuda, variants[name].version) for name, cuda in cudas.items()}
            usable = [name for name in cudas if not problems[name]]
            if not usable:
                raise NoVerdict(f"{what} {problems[min(cudas)]}")
            driver = self._hardware.driver
            supported = [name for name in usable if not driver or cudas[name] <= driver]
            return max(supported) if supported else min(usable)
        if variants:
            return max(variants)  # "cpu" before a wheel that names no accelerator
        raise NoVerdict(
            f"{without_credentials(self.url or NIGHTLY_INDEX)} lists no {'CUDA' if self.for_gpu else 'CPU'} build of "
            f"{what} for Python {platform.python_version()} on this platform."
        )

    def nightlies(self) -> list[Build]:
        """Oldest first, of the variant that fits this machine."""
        if self._nightlies is None:
            self._nightlies = self._list_nightlies()
        return self._nightlies

    def _list_nightlies(self) -> list[Build]:
        root = self.url or NIGHTLY_INDEX
        if listing.names_a_variant(root):
            variants = {root.rpartition("/")[2]: (root, listing.versions(root))}
        else:
            variants = listing.by_variant(root, self.for_gpu)
        listed = {
            name: sorted(builds, key=_day_of)
            for name, (url, versions) in variants.items()
            if (builds := [Build(version, url) for version in versions if Build(version).date])
        }
        # A retired variant keeps its last builds for a while.
        freshest = max((_day_of(builds[-1]) for builds in listed.values()), default=datetime.date.min)
        newest = {name: builds[-1] for name, builds in listed.items()}
        current = {name: build for name, build in newest.items() if (freshest - _day_of(build)).days <= STALE_DAYS}
        return listed[self._best(current, "torch nightly")]


def _day_of(nightly: Build) -> datetime.date:
    return nightly.date or datetime.date.min


def _version(spec: str) -> Version:
    try:
        version = Version(spec)
    except InvalidVersion:
        raise UsageError(f"'{spec}' is no torch version. Use one like 2.12.1, latest, nightly or 2026-05-01.") from None
    if version < OLDEST:
        raise UsageError(f"torch {spec} is too old: compilecheck supports 2.9 and later.")
    return version
