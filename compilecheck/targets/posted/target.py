"""A bug report as a target. Each of its programs is a script that a stranger wrote."""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compilecheck import folders, privacy, reading
from compilecheck.errors import UsageError
from compilecheck.protocol.jobs import Seal
from compilecheck.targets import cuda
from compilecheck.targets.posted import blocks, programs, reporter, thread
from compilecheck.targets.posted.programs import Program
from compilecheck.targets.script import Script, parameter_for
from compilecheck.targets.slots import slots

STANDARD_INPUT = "-"
NAME = re.compile(r"(?is)(?P<file>.*\.(?:md|markdown|txt|json))(?::(?P<number>\d{1,4}))?")
_MOST_CHARS = 4 << 20


@dataclass(frozen=True)
class Posting:
    """What a report says."""

    name: str
    path: Path
    text: str  # of all its posts
    programs: Sequence[Program]
    torch: str | None
    card: str | None
    other_system: str | None

    @property
    def folder(self) -> Path:
        """Its programs lie apart from the user's modules, which they must not import."""
        return _folder(self.text)

    def target(self, number: int, args: tuple[str, ...] = (), is_chosen: bool = False) -> "Posted":
        text = self.programs[number - 1].text if self.programs else ""
        tree = ast.parse(text)
        found = slots(tree)
        return Posted(
            name=f"{self.name}:{number}" if len(self.programs) > 1 else self.name,
            args=args,
            names_cuda=cuda.names_cuda(tree),
            uses_placing_library=cuda.uses_placing_library(tree),
            seal=Seal(readable=(str(self.folder),), private=(os.getcwd(), os.path.realpath(os.path.expanduser("~")))),
            nearest_profile=reporter.nearest_profile(self.card),
            path=self.folder / f"program_{number}.py",
            text=text,
            slots=found,
            params={name: parameter_for(slot.value) for name, slot in found.items()},
            posting=self,
            number=number,
            is_chosen=is_chosen,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Posted(Script):
    posting: Posting
    number: int  # of this program in the report, from 1
    is_chosen: bool  # the user named this one, and not the whole report

    @property
    def files(self) -> list[Path]:
        return [self.posting.path]

    @property
    def meant(self) -> list["Posted"]:
        """The programs that the user asked about."""
        if self.is_chosen:
            return [self]
        numbers = range(1, len(self.posting.programs) + 1)
        return [self.posting.target(number, self.args) for number in numbers]


def read(name: str, args: tuple[str, ...]) -> Posted:
    """For `issue.md`, or for `issue.md:2`, which is its second program."""
    parts = NAME.fullmatch(name)
    assert parts
    path = Path(parts["file"]).expanduser()
    posts = thread.posts(reading.whole_text(path, _MOST_CHARS, "replace"), parts["file"])
    try:
        found = programs.programs(block for post in posts for block in blocks.blocks(post))
    except RecursionError:
        raise UsageError(f"The code in {parts['file']} is nested too deeply to be read.") from None
    text = "\n".join(line for post in posts for line in blocks.unquoted(post.split("\n")))
    privacy.remember_program([each.text for each in found], args, [])
    machine = reporter.torch_version(text), reporter.card(text), reporter.other_system(text)
    posting = Posting(parts["file"], path.resolve(), text, found, *machine)
    number = int(parts["number"] or 1)
    if parts["number"] and not 1 <= number <= len(found):
        raise UsageError(f"{parts['file']} has no program {number}: it has {len(found)}.")
    return posting.target(number, args, is_chosen=bool(parts["number"]))


def saved_input() -> str:
    """Saves standard input under a name by which later commands can take the same report."""
    texts = reading.InputFile("standard input").texts(sys.stdin.buffer)
    text = next((each.read(_MOST_CHARS + 1) for _, each in texts), "")
    if not text.strip():
        raise UsageError(
            "Standard input is empty. Pipe a report into it, as in: gh issue view N | compilecheck check -"
        )
    folders.writable_cache()
    folders.write_atomically(path := _folder(text) / "issue.md", text)
    return str(path)


def _folder(text: str) -> Path:
    return folders.cache() / "posted" / hashlib.sha256(text.encode()).hexdigest()[:10]
