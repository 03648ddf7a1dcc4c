"""`classify`: the distinct failures in logs."""

import io
import json
import sys
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from compilecheck.errors import UsageError
from compilecheck.logs import lines, parse
from compilecheck.report.model import Failure
from compilecheck.report.result import Result
from compilecheck.verdicts import signature
from compilecheck.verdicts.catalogue import Catalogue
from compilecheck.verdicts.failure import failure_of
from compilecheck.verdicts.machine_faults import machine_fault
from compilecheck.verdicts.signature import Signature

MOST_FAILURES = 10_000
_NOTEBOOK_BYTES = 256 << 20
_LOGS_NAMED = 5
_MOST_STREAMS = 1024


@dataclass
class Errors:
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def classify(names: Sequence[str]) -> Result[Errors]:
    answer = Errors()
    catalogue = Catalogue()
    failures: dict[str, Failure] = {}
    for name, source in _sources(names):
        try:
            for found, error in _without_echoes(_errors(source, name, answer.notes)):
                if found.id not in failures and len(failures) >= MOST_FAILURES:
                    raise UsageError(f"More than {MOST_FAILURES:,} distinct errors. Classify fewer logs at a time.")
                failure = failures.get(found.id)
                if failure is None or (failure.user_line is None and found.user_frame):
                    fuller = failure_of(found, error.as_text(), catalogue)
                    if not found.in_compiler or machine_fault(error):
                        fuller.stage, fuller.direction = "outside_compiler", None
                    fuller.count, fuller.logs = (failure.count, failure.logs) if failure else (0, [])
                    failure = failures[found.id] = fuller
                failure.count += 1
                failure.logs = list(dict.fromkeys([*failure.logs, name]))[:_LOGS_NAMED]
        except OSError as error:
            raise UsageError(f"Cannot read {name}: {error.strerror or error}.") from None
    answer.failures = sorted(failures.values(), key=lambda each: (each.stage == "outside_compiler", -each.count))
    any_found = any(each.stage != "outside_compiler" for each in answer.failures)
    # A note tells of a log that could be read only in part.
    return Result("the reading of the logs", answer, "found" if any_found else "nothing", finished=not answer.notes)


def _without_echoes(errors: Iterator[tuple[str, parse.Error]]) -> Iterator[tuple[Signature, parse.Error]]:
    """torch logs some errors and then raises them, maybe inside another. That is one failure: the raised one."""
    held: dict[str, tuple[Signature, parse.Error]] = {}  # each stream's latest
    for stream, error in errors:
        new = signature.of_error(error), error
        if (old := held.pop(stream, None)) and old[1].loggers != error.loggers:
            raised, logged = sorted((old, new), key=lambda each: each[1].loggers)
            if raised[0].id == logged[0].id or raised[0].message == logged[0].message != "":
                yield raised
                continue
        if old:
            yield old
        held[stream] = new
        if len(held) > _MOST_STREAMS:
            yield held.pop(next(iter(held)))
    yield from held.values()


def _errors(source: IO[bytes], name: str, notes: list[str]) -> Iterator[tuple[str, parse.Error]]:
    parser = parse.Parser()

    def readable() -> Iterator[str]:
        try:
            yield from lines.read(source, parser.busy)
        except (EOFError, zlib.error):
            notes.append(f"{name} is cut short or damaged; it was read as far as possible.")

    return parser.errors(readable())


def _sources(names: Sequence[str]) -> Iterator[tuple[str, IO[bytes]]]:
    for name in names:
        if name == "-":
            yield "standard input", sys.stdin.buffer
            continue
        root = Path(name)
        if not root.exists():
            raise UsageError(f"No such file or folder: {name}. To read standard input, give -.")
        inside = (path for path in root.rglob("*") if path.is_file() and ".git" not in path.relative_to(root).parts)
        for path in sorted(inside) if root.is_dir() else [root]:
            try:
                file = open(path, "rb")  # noqa: SIM115
            except OSError as error:
                raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
            with file:
                yield str(path), _notebook_errors(path) or file


def _notebook_errors(path: Path) -> IO[bytes] | None:
    if path.suffix != ".ipynb" or path.stat().st_size > _NOTEBOOK_BYTES:
        return None
    try:
        outputs = [output for cell in json.loads(path.read_bytes())["cells"] for output in cell.get("outputs", [])]
        parts = ["\n".join(output.get("traceback", [])) + "".join(output.get("text", [])) for output in outputs]
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    return io.BytesIO("\n".join(parts).encode(errors="replace"))
