"""A command line. Each `{name}` in its arguments is a parameter."""

import functools
import hashlib
import itertools
import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compilecheck import privacy
from compilecheck.authoring import Value
from compilecheck.errors import UsageError
from compilecheck.protocol.answers import Parameter
from compilecheck.protocol.programs import CommandRun
from compilecheck.targets import cuda
from compilecheck.targets.script import parameter_for
from compilecheck.targets.target import Point, Target

COMMAND = "--"  # stands for the name of a target that is a command
_PLACEHOLDER = re.compile(r"\{(\{[A-Za-z_]\w*\})\}|(?<!\$)\{([A-Za-z_]\w*)\}")
_PYTHON = re.compile(r"python[\d.]*t?")


@dataclass(frozen=True, eq=False, kw_only=True)
class Command(Target):
    words: tuple[str, ...]
    folder: str | None = None  # where it runs, if not in the working folder
    python: str | None = None  # replaces the command's own interpreter

    how_to_add_a_size = "Write {n} where the command takes a size, and add --dim n=1:1024."
    own_process = True

    def knowing(self, given: Mapping[str, Sequence[Any]]) -> "Command":
        known = {name: parameter_for(choices[0]) for name, choices in self.typed(given).items()}
        return replace(self, params={**self.params, **known})

    def under(self, python: str) -> "Command":
        return replace(self, python=python)

    def typed(self, given: Mapping[str, Sequence[Any]]) -> dict[str, list[Value]]:
        """The program reads these itself, so they stay as they were typed. Only a whole number can be searched."""
        for name in given:
            self.parameter(name)
        return {name: list(dict.fromkeys(map(_as_typed, texts))) for name, texts in given.items()}

    def changed(self, point: Point) -> Point:
        return point

    @property
    def main_sizes(self) -> list[str]:
        return [name for name in _placeholders(self.words) if self.params[name].default is None][:1] or self.sizes

    def command_words(self, options: Sequence[str]) -> list[str]:
        return [*options, COMMAND, *self.words]

    def program(self, point: Point) -> CommandRun:
        if missing := next((name for name in _placeholders(self.words) if name not in point), None):
            raise UsageError(
                f"The command has {{{missing}}} in it, so give it a value with -p {missing}=VALUE. "
                f"If the braces are meant for the program, write {{{{{missing}}}}}."
            )
        words = [
            _PLACEHOLDER.sub(lambda found: found[1] or str(point.get(found[2], found[0])), word) for word in self.words
        ]
        if self.python and (own := _interpreter_of(program := self._program_path())):
            words[:1] = [self.python] if own == program else [self.python, program]
        return CommandRun(words, self.folder, self.python and os.path.dirname(self.python))

    @property
    def interpreter(self) -> str | None:
        return _interpreter_of(self._program_path()) or shutil.which("python") or shutil.which("python3")

    @property
    def may_choose_cuda(self) -> bool:
        names = [*self.words, *_module_files(self.words)]
        files = (Path(self.folder or "", name) for name in names if name.endswith((".py", ".sh")))
        return not cuda.told_cpu(self.words) and any(
            os.path.isfile(file) and b"cuda" in file.read_bytes() for file in files
        )

    @functools.cached_property
    def digest(self) -> str:
        """Which files a command reads is unknown, so this covers those that it names."""
        named = (Path(self.folder or "", word) for word in self.words)
        files = [(str(path), path.stat().st_size) for path in named if os.path.isfile(path)]
        return hashlib.sha256(json.dumps([self.words, files]).encode()).hexdigest()

    def _program_path(self) -> str:
        word = self.words[0]
        path = os.path.join(self.folder or "", word) if "/" in word else word
        if found := shutil.which(path):
            return os.path.abspath(found)
        if os.path.isfile(os.path.join(self.folder or "", word)):
            fix = f"write ./{word}" if os.access(word, os.X_OK) else f"put its interpreter first, as in: bash {word}"
            raise UsageError(f"{word} is a file, but cannot be started as it stands. To run it, {fix}")
        hint = "Check the spelling and the PATH."
        if "=" in word:
            hint = f"To set a variable, start the command with: env {word}"
        elif " " in word:
            hint = "Pass the command as separate words, without quotes around it."
        raise UsageError(f"There is no program called '{word}'. {hint}")


def read(words: Sequence[str], folder: str | None = None) -> Command:
    if not words:
        raise UsageError("Name a target, or give a command after --, such as: compilecheck check -- python train.py")
    privacy.remember(words)
    privacy.remember_program([], [*words, *_module_files(words)], [folder or os.getcwd()])
    names = [found[2] for word in words for found in _PLACEHOLDER.finditer(word) if found[2]]
    command = Command(
        name=shlex.join(words),
        words=tuple(words),
        folder=folder,
        params=dict.fromkeys(names, Parameter(None)),
        names_cuda=any(cuda.is_device(word.rpartition("=")[2]) for word in words),
    )
    command._program_path()
    return command


def _module_files(words: Sequence[str]) -> list[str]:
    """Where the modules that follow `-m` lie, if they are the user's."""
    modules = [word.replace(".", "/") for flag, word in itertools.pairwise(words) if flag == "-m"]
    return [module + end for module in modules for end in (".py", "/__main__.py")]


def _placeholders(words: Sequence[str]) -> list[str]:
    """Those that must have a value. Code that is given with -c has braces of its own."""
    plain = (word for before, word in zip(("", *words), words) if before != "-c")
    return [found[2] for word in plain for found in _PLACEHOLDER.finditer(word) if found[2]]


def _as_typed(value: Any) -> Value:
    return int(value) if isinstance(value, str) and re.fullmatch(r"0|-?[1-9]\d{0,17}", value) else value


def _interpreter_of(program: str) -> str | None:
    """The Python that a program is, or that its first line names."""
    if _PYTHON.fullmatch(os.path.basename(program)):
        return program
    with open(program, "rb") as file:
        first = os.fsdecode(file.readline(512))
    named = (word for word in first[2:].split() if _PYTHON.fullmatch(os.path.basename(word)))
    return shutil.which(next(named, "")) if first.startswith("#!") else None
