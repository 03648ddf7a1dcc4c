"""Finds the prefix that a launcher or a logger put on each line, from the shape of the traceback itself.

Whatever stands before `Traceback` or `File "` is a prefix. It is made of fields, such as a time, a counter, a host
or a rank. The fields that name the stream are those by which the lines fall apart into the best tracebacks.
"""

import itertools
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from compilecheck.logs.lines import KNOWN_PREFIX, Lines, LogLine, without_known_prefixes
from compilecheck.logs.tracebacks import HEAP

_AHEAD, _BEHIND = 2000, 500  # the lines that a prefix is worked out from
_MOST_LAYOUTS, _MOST_FIELDS, _MOST_STREAMS, _PREFIX_CHARS = 16, 80, 4096, 1000

_PATH = r"(?:\b[A-Z]:)?(?<![\w./\\~-])[\w./\\~-]+"
_ANCHOR = re.compile(
    r"(?P<header>(?:[╭┌]─+ |\+-+ |(?:\+ )?Exception Group )?Traceback \(most recent call last\)|Fatal Python error: )"
    r'|(?P<frame>File "[^"]+", line \d+, in |File \S+:\d+,? in |Cell In ?\[\d+\])'
    r'|(?P<dumped>File "[^"]+", line \d+ in )'
    rf"|(?P<flush>{_PATH}\.py:\d+: in [\w<]|[│|] {_PATH}\.py:\d+ in )"  # pytest's, and rich's
    r"|(?P<definition>(?<=    )(?:async )?def \w+\()"
)
_OWN_INDENT = {"frame": 2, "dumped": 2, "definition": 4}
_SERVICE = re.compile(r"[\w-]+[-_]\d+ +\| ?")  # Docker Compose's, which is plain even without a traceback
_PYTEST_MARK = re.compile(r"(?<![^\s:])E {3,}$")
_RAISED = re.compile(r"[A-Za-z_][\w.]*(?:Error|Exception|Failed|Unsupported)\b|torch\._")
# Each pair is a line of a traceback and one that may follow it.
_SEQUELS = {
    *itertools.product(["header", "indented"], ["frame", "flush"]),
    *itertools.product(["frame", "flush"], ["indented", "raised"]),
    *[("definition", "indented"), ("indented", "raised"), ("flush", "boxed"), ("boxed", "flush")],
    *[("other", "thread"), ("thread", "dumped"), ("dumped", "dumped")],
}

_CLOCK = r"(?:\d\dT)?\d\d:\d\d:\d\d(?!:\d)(?:[.,]\d+)?"
_WORD = r"[^\W_]+"
_TOKEN = re.compile(rf"(?P<clock>{_CLOCK})|(?P<word>{_WORD})|\S")

Fields = tuple[str, ...]


@dataclass
class _Layout:
    """One form of prefix."""

    pattern: re.Pattern[str]  # with a group for each field
    naming: list[int] = field(default_factory=list)  # the fields that name the stream
    streams: dict[Fields, tuple[str, Fields]] = field(default_factory=dict)  # each one's name and latest fields


class Prefixes:
    """Takes each line of a log once, in order. It learns again from the lines around a traceback as the log goes on.

    A stream keeps its name when the layouts are learnt again, because its traceback may be half read by then.
    """

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._layouts: dict[Fields, _Layout] = {}  # by their punctuation, the longest first
        self._behind: deque[LogLine] = deque(maxlen=_BEHIND)
        self._until_stale = 0
        self._names = (f"<{number}>" for number in itertools.count())

    def strip(self, line: LogLine) -> LogLine:
        self._behind.append(line)
        self._until_stale -= 1
        if self._until_stale < 0 and (_prefix_of(line.text) or _is_heap_message(line.text)):
            self._learn([*self._behind, *self._lines.ahead(_AHEAD)])
            self._until_stale = _AHEAD // 2
        for layout in self._layouts.values():
            if found := layout.pattern.match(line.text):
                return _after(found, line, self._stream(layout, found.groups()))
        found = _SERVICE.match(line.text) if "|" in line.text else None
        return _after(found, line, found[0].strip()) if found else line

    def _stream(self, layout: _Layout, fields: Fields) -> str:
        key = tuple(fields[index] for index in layout.naming)
        name = layout.streams.pop(key)[0] if key in layout.streams else next(self._names)
        layout.streams[key] = name, fields
        if len(layout.streams) > _MOST_STREAMS:
            del layout.streams[next(iter(layout.streams))]
        return name

    def _learn(self, sample: Sequence[LogLine]) -> None:
        seen: dict[Fields, list[tuple[Fields, int]]] = defaultdict(list)
        for prefix, gap in filter(None, (_prefix_of(line.text) for line in sample)):
            tokens = list(_TOKEN.finditer(prefix))
            values = tuple(token[0] for token in tokens if token.lastgroup)
            if len(values) <= _MOST_FIELDS:
                seen[tuple(token.lastgroup or token[0] for token in tokens)].append((values, gap))
        for shape in sorted(seen, key=len, reverse=True)[:_MOST_LAYOUTS]:
            layout = _Layout(_pattern(shape, seen[shape]))
            matches = [(layout.pattern.match(line.text), line) for line in sample]
            rows = [_Row(found.groups(), _after(found, line, "")) for found, line in matches if found]
            if not _score(rows, []) and not any(_score(rows, [index]) for index in range(layout.pattern.groups)):
                continue  # some message that happens to quote a frame
            sample = [line for found, line in matches if not found]
            layout.naming = _naming_fields(rows)
            # A stream that is in the middle of a traceback keeps its name.
            for name, fields in self._layouts[shape].streams.values() if shape in self._layouts else ():
                layout.streams[tuple(fields[index] for index in layout.naming)] = name, fields
            self._layouts[shape] = layout
        kept = [item for item in self._layouts.items() if item[0] in seen or len(self._layouts) <= _MOST_LAYOUTS]
        self._layouts = dict(sorted(kept, key=lambda item: -len(item[0])))


def _is_heap_message(text: str) -> bool:
    """glibc speaks before Python's dump does, so the prefix must be known by then."""
    return ("(): " in text or "corrupt" in text or "malloc" in text) and bool(HEAP.search(text, 1))


def _prefix_of(text: str) -> tuple[str, int] | None:
    """What stands before a traceback's own text on this line, and how many spaces after it belong to it."""
    may_be_one = " in " in text or "Traceback" in text or "Fatal" in text or "Cell" in text or " def " in text
    if not may_be_one or text.startswith('  File "') or not (anchor := _ANCHOR.search(text, 0, _PREFIX_CHARS)):
        return None
    before, indent = text[: anchor.start()], _OWN_INDENT.get(anchor.lastgroup or "", 0)
    if not before.strip():
        return None
    if mark := _PYTEST_MARK.search(before):
        before, indent = before[: mark.start()], 0
    for known in KNOWN_PREFIX.finditer(before):  # what names a rank or a logger is left to tell that
        if (known["stream"] or known["logged"]) and not without_known_prefixes(before[known.start() :], 0).text.strip():
            before, indent = before[: known.start()], 0
            break
    prefix = before.rstrip()
    return (prefix, len(before) - len(prefix) - indent) if prefix else None


def _pattern(shape: Fields, prefixes: list[tuple[Fields, int]]) -> re.Pattern[str]:
    """Matches such prefixes with any numbers in them, and with any word where the words differed."""
    columns, parts = zip(*(values for values, _ in prefixes)), []
    for token in shape:
        if token in ("clock", "word"):
            forms = {re.sub(r"\d+", r"\\d+", value) for value in next(columns)}
            word = forms.pop() if len(forms) == 1 else _WORD
            parts.append(f"({_CLOCK})" if token == "clock" else rf"({word})(?![^\W_])")
        else:
            parts.append(re.escape(token))
    gap = max(1, min(gap for _, gap in prefixes))
    return re.compile("".join(rf"\s*{part}" for part in parts) + rf"\s{{0,{gap}}}")


def _after(prefix: re.Match[str], line: LogLine, stream: str) -> LogLine:
    rest = line.text[prefix.end() :]
    return without_known_prefixes(rest, line.number, line.stream + stream, line.loggers, line.quoted)


class _Row:
    def __init__(self, fields: Fields, line: LogLine) -> None:
        self.fields, self.known = fields, (line.stream, line.loggers)
        text = line.text.strip()
        anchor = _ANCHOR.match(line.text, line.text.find(text))
        if anchor and anchor.lastgroup:
            self.kind = anchor.lastgroup
        elif text.startswith(("│", "|")):
            self.kind = "boxed"
        elif text.endswith("(most recent call first):"):
            self.kind = "thread"
        elif _RAISED.match(text):
            self.kind = "raised"
        else:
            self.kind = "indented" if line.text.startswith("  ") else "other"

    def key(self, naming: Sequence[int]) -> tuple[object, ...]:
        return (self.known, *[self.fields[index] for index in naming])


def _score(rows: list[_Row], naming: Sequence[int]) -> int:
    """How many lines follow the one before in their stream as a traceback's lines do."""
    latest: dict[object, str] = {}
    score = 0
    for row in rows:
        key = row.key(naming)
        score += (latest.get(key), row.kind) in _SEQUELS
        latest[key] = row.kind
    return score


def _comes_back(rows: list[_Row], naming: Sequence[int], index: int) -> bool:
    """Whether a field returns to a value that it had left, as a rank does and a counter does not."""
    runs: dict[object, list[str]] = defaultdict(list)
    for row in rows:
        values = runs[row.key(naming)]
        if not values or values[-1] != row.fields[index]:
            values.append(row.fields[index])
    return any(len(set(values)) < len(values) for values in runs.values())


def _naming_fields(rows: list[_Row]) -> list[int]:
    """Adds the field that helps most, until none helps. Of two that help alike, the steadier one is the rank."""
    distinct = [len(set(column)) for column in zip(*(row.fields for row in rows))]
    candidates = [index for index, count in enumerate(distinct) if count > 1]
    naming: list[int] = []
    best = _score(rows, naming)
    while True:
        scores = {index: _score(rows, [*naming, index]) for index in candidates if index not in naming}
        useful = [
            index
            for index, score in scores.items()
            if score > best or (score == best and _comes_back(rows, naming, index))
        ]
        if not useful:
            return naming
        naming.append(max(useful, key=lambda index: (scores[index], -distinct[index])))
        best = scores[naming[-1]]
