"""Takes the text out of what holds it: a plain log, JUnit XML, a notebook, or the strings of JSON lines."""

import itertools
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple
from xml.parsers import expat

_CHUNK = 1 << 20
_LINE_CHARS = 2 << 20  # one record may hold a whole traceback, with the C++ compiler's output
_NOTEBOOK_CHUNKS = 256
_XML = re.compile(r"\s*(?:<\?xml[^>]*>\s*)?(?:<!--.*?-->\s*)?<testsuite", re.DOTALL)
_NOTEBOOK = re.compile(r'\s*\{\s*"(?:cells|nbformat|metadata)"')

_RECORD = re.compile(r'[^{"]{0,200}\{ ?"[\w@.$-]+": ?|\s*(?:"[^"]+": |\[)?"|(?:[\w.]+=\S* )*[\w.]+="')
_STRING = re.compile(r'(?:"(?P<key>[\w@.$-]+)": ?|\b(?P<bare_key>[\w.]+)=)?(?P<value>"[^"\\]*(?:\\.[^"\\]*)*")')
_VALUE = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\w.:+-]+')
# Only these show that a string is part of a traceback, and so which key of a record holds the program's output.
_TRACEBACK = re.compile(r'Traceback\b.{0,20}\(most recent|File \\"|Fatal Python error|\.py\S*:\d+: in |    def \w+\(')


class Passage(NamedTuple):
    first_line: int
    text: str  # whole lines, each with its line end


class Malformed(Exception):
    """The text cannot be read beyond some line, which the message names."""


def passages(text: IO[str]) -> Iterator[Passage]:
    head = text.read(_CHUNK)
    chunks = itertools.chain([head], iter(lambda: text.read(_CHUNK), ""))
    if _XML.match(head):
        return _of_xml(chunks)
    return _of_notebook(chunks) if _NOTEBOOK.match(head) else of_plain_text(chunks)


def of_plain_text(chunks: Iterable[str]) -> Iterator[Passage]:
    number, partial = 1, ""
    for chunk in chunks:
        chunk = chunk.replace("\0", "")  # padding, or what PowerShell appended in UTF-16
        end = chunk.rfind("\n") + 1
        if end:
            yield Passage(number, partial + chunk[:end])
            number, partial = number + chunk.count("\n"), chunk[end:]
        elif len(partial) < _LINE_CHARS:
            partial += chunk
    yield Passage(number, partial + "\n")


def _of_notebook(chunks: Iterator[str]) -> Iterator[Passage]:
    text = "".join(itertools.islice(chunks, _NOTEBOOK_CHUNKS))
    try:
        outputs = [output for cell in json.loads(text)["cells"] for output in cell.get("outputs", [])]
        parts = ["\n".join(output.get("traceback", [])) + "".join(output.get("text", [])) for output in outputs]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return of_plain_text(itertools.chain([text], chunks))
    return of_plain_text(["\n".join(parts)])


def _of_xml(chunks: Iterable[str]) -> Iterator[Passage]:
    parser = expat.ParserCreate("utf-8")  # the text is decoded already, whatever it declares
    done: list[Passage] = []
    parts: list[str] = []
    first_line, summary = 1, ""

    def boundary(name: str, attributes: dict[str, str] | None = None) -> None:
        nonlocal first_line, summary
        text = "".join(parts)
        # A failure's `message` repeats the end of its text, so it counts only where there is no text.
        done.append(Passage(first_line, (text if text.strip() else summary) + "\n"))
        parts.clear()
        first_line, summary = parser.CurrentLineNumber, (attributes or {}).get("message", "")

    parser.StartElementHandler = parser.EndElementHandler = boundary
    parser.CharacterDataHandler = parts.append
    try:
        for chunk in itertools.chain(chunks, [""]):
            parser.Parse(chunk, not chunk)
            yield from done
            done.clear()
    except expat.ExpatError as error:
        boundary("")
        yield from done
        raise Malformed(f"it is not valid XML at line {error.lineno}") from None


class Records:
    """Reads JSON lines and their kin, where a string holds a whole traceback or one line of it."""

    def __init__(self) -> None:
        self._key: str | None = None  # the one that holds the program's output, where each record is a line

    def lines_in(self, raw: str) -> list[str]:
        """Empty, unless this is a record with such text."""
        if not _RECORD.match(raw) or (self._key is None and not _TRACEBACK.search(raw)):
            return []
        found: list[str] = []
        for string in _STRING.finditer(raw):
            key, shows = string["key"] or string["bare_key"] or "", _TRACEBACK.search(string["value"])
            if not shows and key != self._key:
                continue
            try:
                held = json.loads(string["value"], strict=False).splitlines() or [""]
            except ValueError:
                continue
            if shows and len(held) > 2:
                found += held
            elif not found:
                self._key = key
                # The other fields become a prefix, so that the rank is found among them as in any other log.
                others = _VALUE.findall(raw[: string.start()] + raw[string.end() :].rstrip(", "))
                prefix = " ".join(str(zlib.crc32(value.encode(errors="replace"))) for value in others)
                found += [f"{prefix}; {line}" for line in held]
        return found
