"""Known bugs. An entry annotates a failure; it never decides a verdict."""

import functools
import re
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from compilecheck import toml
from compilecheck.errors import UsageError
from compilecheck.report.model import KnownIssue
from compilecheck.verdicts.signature import Signature

PROJECT_FILE = "compilecheck-known.toml"
_PATTERNS = ("exception", "message", "raised_in", "operator", "dtype")


class KnownBug(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    title: str
    url: str | None = None
    affects: str | None = None
    workaround: str | None = None
    seen_on: str | None = None  # a torch release that shows it
    id: str | None = None  # a signature or an identity
    exception: re.Pattern[str] | None = None
    message: re.Pattern[str] | None = None
    raised_in: re.Pattern[str] | None = None
    operator: re.Pattern[str] | None = None
    dtype: re.Pattern[str] | None = None  # of the culprit's input

    def matches(self, signature: Signature, identity: str | None = None, dtype: str = "") -> bool:
        if self.id:
            return self.id in (signature.id, identity)
        texts = (signature.exception, signature.message, signature.place, signature.operator, dtype)
        for name, text in zip(_PATTERNS, texts):
            if (pattern := getattr(self, name)) and not pattern.search(text):
                return False
        return True


def _read(path: Path) -> list[KnownBug]:
    tables = toml.read(path)
    if set(tables) - {"issue"} or not isinstance(tables.get("issue", []), list):
        raise UsageError(f"{path}: each entry must be an [[issue]] table.")
    entries = []
    for number, table in enumerate(tables.get("issue", []), 1):
        try:
            entries.append(KnownBug.model_validate(table))
        except ValidationError as error:
            first = error.errors()[0]
            raise UsageError(
                f"{path}, issue {number}, key '{'.'.join(map(str, first['loc']))}': {first['msg']}."
            ) from None
        if not any(getattr(entries[-1], name) for name in ("id", *_PATTERNS)):
            raise UsageError(f"{path}, issue {number} would match everything. Give it an id or a message.")
    return entries


class Catalogue:
    """The project's own entries, from the nearest `compilecheck-known.toml`, then the built-in ones."""

    def __init__(self) -> None:
        files = (folder / PROJECT_FILE for folder in (Path.cwd(), *Path.cwd().parents))
        own = next((file for file in files if file.is_file()), None)
        self.entries = [*(_read(own) if own else []), *_built_in()]

    def lookup(self, signature: Signature, identity: str | None = None, dtype: str = "") -> KnownIssue | None:
        entry = next((entry for entry in self.entries if entry.matches(signature, identity, dtype)), None)
        return KnownIssue(**entry.model_dump(include=set(KnownIssue.model_fields))) if entry else None

    def named(self, name: str | None) -> KnownBug | None:
        return next((entry for entry in self.entries if entry.name == name), None)


@functools.cache
def _built_in() -> list[KnownBug]:
    return _read(Path(__file__).with_name("catalogue.toml"))
