"""Reads a log as people have it, and yields its lines without what tools put around them."""

import codecs
import gzip
import io
import re
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

LINE_CHARS = 8192  # the rest of a longer line is dropped
_CHUNK = 1 << 20

_COLOUR = re.compile(r"(?:\x1b|\\x1b|\\u001b|\^\[|\u241b)\[[0-9;?]*[A-Za-z]")
_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_DATE = r"\d{4}-\d\d-\d\d[T ]"
_PREFIX = re.compile(
    "|".join(
        [
            rf"(?:[^\t]{{1,80}}\t[^\t]{{1,80}}\t)?\ufeff?{_DATE}{_TIME}(?:Z|[+-]\d\d:?\d\d)?(?: |$)",  # CI
            rf"\[(?:{_DATE})?{_TIME}Z?\](?: |$)",
            r"(?P<stream>\[(?:rank|default)\d+\]:|\([\w.]+ pid=\d+[^)]{0,40}\)|[\w-]+[-_]\d+ +\|)(?: |$|(?=\S))",
            rf"(?P<logged>[EWIV]\d{{4}} {_TIME} \d+ \S+:\d+\](?: \[[\d/_!-]+\])?"  # torch's logger
            rf"|(?:ERROR|WARNING) \d\d-\d\d {_TIME}(?: \[?[\w./]+:\d+\])?)(?: |$)",
            r"##\[error\]",
            r"(?P<quoted>>)(?: |$|(?=>))",
        ]
    )
)
# Any error has one of these, so text without them can be passed over in bulk.
_SIGN = re.compile(
    r"File |Traceback|Error|Exception|Fatal|\.py[: ]|dumped|free\(|malloc|corrupt|munmap|Unsupported|def "
)


class Line(NamedTuple):
    text: str
    stream: str = ""  # which rank or worker wrote it
    loggers: int = 0  # how many it came through; a dying program writes through none
    quoted: bool = False  # by Markdown, or as pytest marks the line that failed


def clean(raw: str) -> Line:
    text = _COLOUR.sub("", raw) if "[" in raw else raw
    stream, loggers, quoted = "", 0, False
    while found := _PREFIX.match(text):
        stream += found["stream"] or ""
        loggers += bool(found["logged"])
        quoted = quoted or bool(found["quoted"])
        text = text[found.end() :]
    return Line(text.replace("\xa0", " ").rstrip(), stream, loggers, quoted)


def _encoding(head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if head[1::2].count(0) > len(head) // 3:
        return "utf-16-le"
    return "utf-16-be" if head[::2].count(0) > len(head) // 3 else "utf-8-sig"


def read(source: IO[bytes], busy: Callable[[], bool]) -> Iterator[str]:
    """The lines of `source`, in bounded memory. While not `busy()`, dull stretches are skipped."""
    stream: Any = io.BufferedReader(source)
    if stream.peek(2).startswith(b"\x1f\x8b"):
        stream = io.BufferedReader(gzip.GzipFile(fileobj=stream))
    text = io.TextIOWrapper(stream, _encoding(stream.peek(512)[:512]), errors="replace")
    partial = ""
    while chunk := text.read(_CHUNK):
        whole, newline, rest = (partial + chunk).rpartition("\n")
        partial = rest[:LINE_CHARS]
        if newline and (busy() or _SIGN.search(whole)):
            for line in whole.split("\n"):
                if busy() or _SIGN.search(line):
                    yield line[:LINE_CHARS]
    yield partial
