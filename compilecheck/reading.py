"""The one way in which a file becomes text: logs, reports, baselines, trial logs and configs alike."""

import contextlib
import io
import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from compilecheck.errors import UsageError

# An archive is refused once it has unpacked to more than both of these.
UNPACKED_BYTES, UNPACKED_RATIO = 256 << 20, 200
_NESTED_ZIPS = 3
_BUFFER = 1 << 16


class _Metered(io.RawIOBase):
    """Reports how much is read. A damaged stream ends where the damage begins, so that its start still counts."""

    def __init__(self, source: Any, count: Callable[[int], None], damaged: Callable[[Exception], None]) -> None:
        self._source, self._count, self._damaged = source, count, damaged

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._source.read1(len(buffer)) if self._source else b""
        except UsageError:
            raise
        except Exception as error:  # each unpacker has errors of its own
            self._damaged(error)
            data, self._source = b"", None
        self._count(len(data))
        buffer[: len(data)] = data
        return len(data)


@dataclass
class InputFile:
    """A file as it was given. It holds one text, or many if it is a zip."""

    name: str
    damage: str | None = None  # why it could not be read to its end
    _packed: int = 0
    _unpacked: int = 0

    def texts(self, file: IO[bytes], errors: str = "replace") -> Iterator[tuple[str, IO[str]]]:
        """Each text with its name. Read one before asking for the next."""
        for name, data in self._unpack(self.name, self._metered(file, self._count_packed), 0):
            # A log that starts with zeros is one that was truncated while open, not UTF-32 without its mark.
            encoding = re.sub("32-.e", "8", json.detect_encoding(data.peek(4)[:4]))
            yield name, io.TextIOWrapper(data, encoding, errors)

    def _unpack(self, name: str, packed: Any, depth: int) -> Iterator[tuple[str, Any]]:
        data = self._metered(xopen(packed, "rb", threads=0), self._count_unpacked)
        if not data.peek(4).startswith(b"PK\x03\x04"):
            yield name, data
            return
        if depth == _NESTED_ZIPS:
            raise UsageError(f"{self.name} has zips nested more than {_NESTED_ZIPS} deep. Unpack it first.")
        with tempfile.TemporaryFile() as copy:  # a zip is read from its end, which a pipe does not allow
            shutil.copyfileobj(data, copy)
            try:
                archive = zipfile.ZipFile(copy)
                self._check(self._unpacked + sum(member.file_size for member in archive.infolist()))
                for member in archive.infolist():
                    inner = self._metered(archive.open(member), lambda size: None)
                    yield from self._unpack(f"{name}/{member.filename}", inner, depth + 1)
            except (zipfile.BadZipFile, RuntimeError, ValueError) as error:  # RuntimeError: it needs a password
                self._note(error)

    def _metered(self, source: Any, count: Callable[[int], None]) -> Any:
        return io.BufferedReader(_Metered(source, count, self._note), _BUFFER)

    def _note(self, error: Exception) -> None:
        self.damage = self.damage or str(error).rstrip(".")

    def _count_packed(self, size: int) -> None:
        self._packed += size

    def _count_unpacked(self, size: int) -> None:
        self._unpacked += size
        self._check(self._unpacked)

    def _check(self, unpacked: int) -> None:
        if unpacked > max(UNPACKED_BYTES, UNPACKED_RATIO * self._packed):
            raise UsageError(
                f"{self.name} unpacks to more than {UNPACKED_BYTES >> 20} MiB and more than {UNPACKED_RATIO} times "
                "its size, so it was not read. If you trust it, unpack it first."
            )


@contextlib.contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    with file:
        yield file


def whole_text(path: Path, most_chars: int, errors: str = "strict") -> str:
    """All of a file that holds one document."""
    source = InputFile(str(path))
    with opened(path) as file:
        texts = source.texts(file, errors)
        try:
            text = next((each.read(most_chars + 1) for _, each in texts), "")
        except UnicodeError:
            raise UsageError(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None
        if len(text) > most_chars:
            raise UsageError(f"{path} is larger than {most_chars >> 20:,} MiB, the most that is read of such a file.")
        if next(texts, None):
            raise UsageError(f"{path} holds several files. Unpack it, and name the one to read.")
    if source.damage:
        raise UsageError(f"{path} is cut short or damaged: {source.damage}.")
    return text
