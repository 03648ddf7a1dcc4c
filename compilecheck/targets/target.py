"""What every kind of target provides: how to start the program, and what can be varied."""

import abc
import functools
import hashlib
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from compilecheck.authoring import Value
from compilecheck.errors import UsageError, suggest
from compilecheck.protocol.answers import Parameter
from compilecheck.protocol.jobs import Seal
from compilecheck.protocol.limits import Limits
from compilecheck.protocol.programs import Program, Source
from compilecheck.targets import values
from compilecheck.targets.built_in import built_in_folder

GRID_POINTS = 100_000
Point = dict[str, Value]


@dataclass(frozen=True, eq=False, kw_only=True)
class Target(abc.ABC):
    name: str
    args: tuple[str, ...] = ()
    params: Mapping[str, Parameter] = field(default_factory=dict)
    names_cuda: bool = False
    uses_placing_library: bool = False
    summary: str = ""
    timeout: float | None = None
    limits: Limits = Limits()
    known: str | None = None  # the catalogue entry that it is about
    variations: bool = False  # a sweep draws from countless points, of which some are bound to make no sense
    seal: Seal | None = None  # if a stranger wrote it
    nearest_profile: str | None = None  # to the card that it is about

    how_to_add_a_size: ClassVar[str]
    own_process: ClassVar[bool] = False  # it starts its own interpreter, and chooses its own device

    @abc.abstractmethod
    def program(self, point: Point) -> Program: ...

    @property
    @abc.abstractmethod
    def digest(self) -> str:
        """Changes when the program does."""

    @property
    def interpreter(self) -> str | None:
        """The Python that the target seems to bring with it."""
        return None

    @property
    def is_the_users(self) -> bool:
        """Whether it holds code that compilecheck did not write, and that may therefore write files."""
        return True

    @property
    def files(self) -> list[Path]:
        """The source that is known to belong to it, which no output may replace."""
        return []

    @functools.cached_property
    def working_folder(self) -> str:
        return str(Path.cwd())

    @property
    def finds_its_gpu(self) -> bool:
        """Whether it takes a GPU by itself where there is one, although its own code may name none."""
        return self.own_process or self.uses_placing_library

    @property
    def may_choose_cuda(self) -> bool:
        """Whether a target that chooses its own device looks as if it would take a GPU if it found one."""
        return False

    def knowing(self, given: Mapping[str, Sequence[Any]]) -> "Target":
        """The target, once the values of `-p` are known."""
        return self

    def under(self, python: str) -> "Target":
        """The target, when the user has chosen this interpreter."""
        return self

    def changed(self, point: Point) -> Point:
        """The part of a point that differs from the program's own values."""
        return {name: value for name, value in point.items() if value != self.params[name].default}

    @property
    def own_grid(self) -> dict[str, Sequence[Value]]:
        """The values that a sweep tries unless it is told otherwise."""
        return {}

    @property
    def sizes(self) -> list[str]:
        """The parameters that bare `--dim` may mean."""
        return [name for name, parameter in self.params.items() if parameter.range]

    @property
    def main_sizes(self) -> list[str]:
        """Those of them that bare `--dim` searches."""
        return self.sizes

    def subject_at(self, point: Point) -> str | None:
        """The name that signs a wrong value, if the target is about something else at each point."""
        return None

    def command_words(self, options: Sequence[str]) -> list[str]:
        """How the target is named on a command line, around these options."""
        return [self.name, *options, *(["--", *self.args] if self.args else [])]

    def parameter(self, name: str) -> Parameter:
        if name not in self.params:
            hint = suggest(name, self.params) if self.params else "It has no variable or shape that could be varied."
            raise UsageError(f"{self.name} has no parameter '{name}'. {hint}")
        return self.params[name]

    def typed(self, given: Mapping[str, Sequence[Any]]) -> dict[str, list[Value]]:
        found = {}
        for name, texts in given.items():
            parameter = self.parameter(name)
            examples = [parameter.default, *parameter.sweep]
            found[name] = list(dict.fromkeys(values.convert(name, text, examples) for text in texts))
        return found

    def point(self, given: Mapping[str, Sequence[Any]]) -> Point:
        """One value for each parameter of the target's own grid, and for each that was given."""
        typed = self.typed(given)
        for name, choices in typed.items():
            if len(choices) != 1:
                raise UsageError(f"This command takes one value for '{name}'. To try several, use sweep.")
        defaults = {name: self.params[name].default for name in self.own_grid}
        return defaults | {name: choices[0] for name, choices in typed.items()}

    def grid(self, given: Mapping[str, Sequence[Any]]) -> list[Point]:
        axes = {**self.own_grid, **self.typed(given)}
        if (count := math.prod(map(len, axes.values()))) > GRID_POINTS:
            raise UsageError(
                f"The grid has {count:,} points; the limit is {GRID_POINTS:,}. Give fewer values, or use bisect."
            )
        return [dict(zip(axes, point)) for point in itertools.product(*axes.values())]


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceFile(Target):
    """A target that is one Python file, with the local modules that it imports."""

    path: Path
    text: str
    neighbours: Mapping[str, str] = field(default_factory=dict)

    @functools.cached_property
    def is_the_users(self) -> bool:
        return self.path.parent != built_in_folder()

    @property
    def files(self) -> list[Path]:
        return [self.path, *(self.path.parent / name for name in self.neighbours)]

    def text_at(self, point: Point) -> str:
        return self.text

    def source(self, point: Point) -> Source:
        return Source(str(self.path), self.text_at(point), self.neighbours, self.args)

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.text, self.neighbours], sort_keys=True).encode()).hexdigest()
