"""The options that mean the same to every command."""

import functools
import math
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from compilecheck import privacy
from compilecheck.errors import UsageError, suggest
from compilecheck.privacy import without_credentials
from compilecheck.protocol.jobs import Overrides, Writes
from compilecheck.protocol.limits import Limits

MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs", "lite")
DEFAULT_TIMEOUT = 300.0
# What a trial's verdict depends on, and so what a command that replays it repeats.
_REPLAYED = ("device", "gpu_profile", "torch", "python", "index", "backend", "mode", "timeout", "seed", "rtol", "atol")


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    gpu_profile: str | None = None
    compile_only: bool = False
    torch: str | None = None
    python: str | None = None
    index: str | None = None
    packages: Sequence[str] = ()
    backend: str | None = None
    mode: str | None = None
    dynamic: bool | None = None
    fullgraph: bool | None = None
    jobs: int | None = None
    timeout: float | None = None
    seed: int = 0
    rtol: float | None = None
    atol: float | None = None
    strict: bool = False
    every_call: bool = False
    calls: int | None = None
    warm_cache: bool = False
    memory_limit: str | None = None
    ray: str | None = None
    resume: bool = False
    in_place: bool = False
    writable: Sequence[str] = ()
    trust: bool = False
    show_output: bool = False
    budget: float | None = None
    max_trials: int | None = None
    max_graph_breaks: int | None = None
    max_recompiles: int | None = None
    max_compile_seconds: float | None = None
    max_slowdown: float | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:\d{1,4})?", self.device):
            raise UsageError(f"Unknown device '{self.device}'. Use auto, cpu, cuda or cuda:N.")
        if self.device == "cpu" and self.gpu_profile:
            raise UsageError("--gpu-profile compiles for a GPU, so it cannot go with --device cpu. Drop one.")
        if self.ray and self.gpu_index is not None:
            raise UsageError(f"Ray chooses each trial's GPU, so {self.device} cannot go with --ray. Use --device cuda.")
        if self.torch and self.python:
            raise UsageError("--torch and --python each choose the torch to test. Give one of them.")
        if self.mode and self.mode not in MODES:
            raise UsageError(f"Unknown mode '{self.mode}'. {suggest(self.mode, MODES)}")
        for name in ("jobs", "timeout", "budget", "max_trials", "calls"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise UsageError(f"--{name.replace('_', '-')} must be above zero, not {value}.")
        for name in ("seed", "rtol", "atol"):
            if (value := getattr(self, name)) is not None and not 0 <= value < 2**63:
                raise UsageError(f"--{name} must be zero or more, not {value}.")
        if isinstance(self.writable, str):
            raise UsageError(f"writable takes a list of folders. Write ['{self.writable}'].")
        for folder in self._writable_folders:
            if os.path.lexists(folder) and not os.path.isdir(folder):
                raise UsageError(f"--writable takes a folder, and {folder} is none.")
        if self.memory_limit:
            parse_bytes(self.memory_limit)
        try:
            Limits.of(self)
        except ValueError as error:
            name, _, problem = str(error).partition(" ")
            raise UsageError(f"--{name.replace('_', '-')} {problem}.") from None

    @functools.cached_property
    def limits(self) -> Limits:
        return Limits.of(self)

    def with_limits(self, defaults: Limits) -> "Settings":
        """Those that it has already are kept."""
        return replace(self, **self.limits.over(defaults).given())

    @functools.cached_property
    def overrides(self) -> Overrides:
        return Overrides(self.backend, self.mode, self.dynamic, self.fullgraph)

    @functools.cached_property
    def _writable_folders(self) -> list[str]:
        if "" in self.writable:  # as from a variable that is not set; it must not come to mean the working folder
            raise UsageError("--writable takes a folder, but was given an empty name.")
        return [os.path.abspath(os.path.expanduser(each)) for each in self.writable]

    def writes_of(self, users_code: bool) -> Writes:
        return Writes(not self.in_place, self._writable_folders, harmless=False) if users_code else Writes()

    @property
    def gpu_index(self) -> int | None:
        return int(self.device[5:]) if ":" in self.device else None

    def flags(self) -> list[str]:
        """The command-line words that ask for the same kind of trial."""
        defaults = {field.name: field.default for field in fields(self)}
        words = []
        for name in (*_REPLAYED, *self.limits.given()):
            if (value := getattr(self, name)) != defaults[name]:
                words += [f"--{name.replace('_', '-')}", f"{value:g}" if isinstance(value, float) else str(value)]
        for name in ("dynamic", "fullgraph"):
            if (value := getattr(self, name)) is not None:
                words.append(f"--{name}" if value else f"--no-{name}")
        switches = ("compile_only", "strict", "every_call", "warm_cache", "trust")
        words += [f"--{name.replace('_', '-')}" for name in switches if getattr(self, name)]
        if self.calls:
            words += ["--calls", str(self.calls)]
        words += [word for package in self.packages for word in ("--with", package)]
        return [without_credentials(word) for word in words]


def command_line(words: list[str]) -> str:
    privacy.remember(words)
    return privacy.savable(shlex.join(["compilecheck", *words]))


def parse_bytes(text: str) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([KMGT]?)(?:I?B)?", text.strip().upper())
    if not found or not float(found[1]):
        raise UsageError(f"'{text}' is not an amount of memory or disk. Write it like 512M or 8G.")
    return int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " "))
