"""The lines of a log, without the colours and the well-known prefixes that tools put around them."""

import heapq
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from compilecheck.logs.containers import Passage, Records

LINE_CHARS = 8192  # the rest of a longer line is dropped

_COLOUR = re.compile(r"(?:\x1b|\\x1b|\\u001b|\^\[|\u241b|#x1B|#033)\[[0-9;?]*[A-Za-z]")
_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_DATE = r"\d{4}-\d\d-\d\d[T ]"
# These say something of their own, and are known even on a line with no traceback near it. prefixes.py finds the rest.
KNOWN_PREFIX = re.compile(
    "|".join(
        [
            rf"(?:[^\t]{{1,80}}\t[^\t]{{1,80}}\t)?\ufeff?{_DATE}{_TIME}(?:Z|[+-]\d\d:?\d\d)?(?: |$)",  # CI
            rf"\[(?:{_DATE})?{_TIME}Z?\](?: |$)",
            r"(?P<stream>\[(?:rank|default)\d+\]:|\([\w.]+ pid=\d+[^)]{0,40}\))(?: |$|(?=\S))",
            rf"(?P<logged>[CEWIV]\d{{4}} {_TIME} \d+ \S+:\d+\](?: \[[\d/_!-]+\])?"  # torch's logger
            rf"|(?:ERROR|WARNING) \d\d-\d\d {_TIME}(?: \[?[\w./]+:\d+\])?)(?: |$)",
            r"##\[error\]",
            r"(?P<quoted>>)(?: |$|(?=>))",
        ]
    )
)
# Any error has one of these, so text without them can be passed over in bulk.
# Each begins with a plain character, which makes the search for it fast.
_SIGNS = [
    re.compile(pattern)
    for pattern in (
        "Traceback",
        "F(?:ile |atal|ailed)",
        "E(?:rror|xception)",
        r"\.(?:py(?:[\x1b\\^#\u241b]| in |:\d+(?::| in ))|exc\.|errors\.|c:)",
        r"\((?:\): |core dumped)",
        "corrupt",
        r"def[ \x1b]",
    )
]


class LogLine(NamedTuple):
    text: str
    number: int = 0
    stream: str = ""  # which rank or worker wrote it
    loggers: int = 0  # how many it came through; a dying program writes through none
    quoted: bool = False  # by Markdown, or as pytest marks the line that failed


def without_known_prefixes(text: str, number: int, stream: str = "", loggers: int = 0, quoted: bool = False) -> LogLine:
    while text[:1] != " " and (found := KNOWN_PREFIX.match(text)):
        stream += found["stream"] or ""
        loggers += bool(found["logged"])
        quoted = quoted or bool(found["quoted"])
        text = text[found.end() :]
    return LogLine(text, number, stream, loggers, quoted)


def _clean(raw: str, number: int) -> LogLine:
    text = _COLOUR.sub("", raw[: 2 * LINE_CHARS]) if "[" in raw else raw
    return without_known_prefixes(text[:LINE_CHARS].replace("\xa0", " "), number)


class Lines:
    """Goes through a log once, in bounded memory. It can look ahead, and skip to the next sign of an error."""

    def __init__(self, passages: Iterable[Passage]) -> None:
        self._passages: Iterator[Passage] = iter(passages)
        self._text, self._at, self._number = "", 0, 0
        self._signs: list[tuple[int, int]] = []  # a heap: where in the text each one comes next, and its index
        self._ahead: deque[LogLine] = deque()
        self._records = Records()

    def next(self, skip: bool) -> LogLine | None:
        while not self._ahead:
            if not self._read_line(skip):
                return None
        return self._ahead.popleft()

    def ahead(self, count: int) -> list[LogLine]:
        while len(self._ahead) < count and self._read_line(skip=False):
            pass
        return [line for line, _ in zip(self._ahead, range(count))]

    def _read_line(self, skip: bool) -> bool:
        while self._at >= len(self._text) or (skip and not self._skip_to_sign()):
            if not (passage := next(self._passages, None)):
                return False
            self._number, self._text, self._at = passage.first_line, passage.text, 0
            self._signs = [(-1, index) for index in range(len(_SIGNS))]
        end = self._text.index("\n", self._at)
        raw, number = self._text[self._at : end], self._number
        self._at, self._number = end + 1, number + 1
        if '"' in raw and (held := self._records.lines_in(raw)):
            self._ahead.extend(_clean(each, number) for each in held)
        else:
            self._ahead.append(_clean(raw, number))
        return True

    def _skip_to_sign(self) -> bool:
        text, at, signs = self._text, self._at, self._signs
        while signs[0][0] < at:
            found = _SIGNS[signs[0][1]].search(text, at)
            heapq.heapreplace(signs, (found.start() if found else len(text), signs[0][1]))
        if signs[0][0] == len(text):
            return False
        self._at = max(at, text.rfind("\n", at, signs[0][0]) + 1)
        self._number += text.count("\n", at, self._at)
        return True
