"""Finds errors in lines of text: Python's tracebacks, pytest's, a notebook's, and fatal signals."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from compilecheck.frames import Frame
from compilecheck.logs import lines

_MOST_FRAMES, _MOST_MESSAGE, _MOST_STREAMS, _PATIENCE = 400, 300, 4096, 400

_START = re.compile(r"(?:^|\s)(?:Exception Group )?Traceback \(most recent call last\):?$")
_FRAME = re.compile(r'\s*File "(?P<path>[^"]+)", line (?P<line>\d{1,9}),? in (?P<function>\S+)')
_OTHER_FRAMES = [
    re.compile(pattern)
    for pattern in (
        r"(?P<path>\S+\.py):(?P<line>\d{1,9}): in (?P<function>\S+)$",  # pytest
        r"File (?P<path>[^\"]+?):(?P<line>\d{1,9})(?:, in (?P<function>[\w.<>]+).*)?$",  # IPython
        r"(?P<path>Cell In ?\[\d+\]), line (?P<line>\d{1,9})(?:, in (?P<function>[\w.<>]+).*)?$",
        r"(?P<path>\S+\.py|<ipython-input\S+>) in (?P<function>[\w.]+|<[^>]+>)(?:\(.*)?(?P<line>)$",  # Colab
    )
]
_PYTEST_PLACE = re.compile(r"(?P<path>\S+\.py):(?P<line>\d{1,9}):(?: \w+)?$")
_PYTEST_DEF = re.compile(r"\s+(?:async )?def (\w+)\(")
_MARKED_SOURCE = re.compile(r"-*> *(\d{1,9}) (.*)")
_NAME = r"(?:[A-Za-z_]\w*\.)*[A-Z_]\w*"
_RAISED = re.compile(rf"({_NAME})(?::(?: (.*))?)?$")
_LOOKS_RAISED = re.compile(r"(Error|Exception|Failed|Unsupported|Interrupt|Exit|Iteration|Exceeded)$|^torch\.")
_BARE = re.compile(r"(torch\._(dynamo|inductor)|triton)\.[\w.]+: ")
_CHAIN = ("The above exception was the direct cause", "During handling of the above exception")
_USER_CODE = re.compile(r"(Found from|from user code|User code|Original traceback|User stack)\b", re.IGNORECASE)
_FATAL = re.compile(
    r"Fatal Python error: (Segmentation fault|Aborted|Floating.point exception|Bus error|Illegal instruction)"
)
_SHELL = re.compile(
    r"(Segmentation fault|Aborted|Floating point exception|Bus error|Illegal instruction) +\(core dumped\)"
)
HEAP = re.compile(
    r"(?:free|malloc|realloc|munmap_chunk|malloc_consolidate)\(\): \w.*|double free or corruption.*"
    r"|corrupted (?:size vs\. prev_size|double-linked list).*|Fatal glibc error: malloc.*|malloc\.c:\d+: .*"
)
_SIGNALS = {"Seg": "SIGSEGV", "Abo": "SIGABRT", "Flo": "SIGFPE", "Bus": "SIGBUS", "Ill": "SIGILL"}


@dataclass
class Error:
    frames: list[Frame] = field(default_factory=list)  # outermost first
    exception: str = ""
    message: list[str] = field(default_factory=list)
    cause: "Error | None" = None
    is_signal: bool = False
    loggers: int = 0
    user_frames: list[Frame] = field(default_factory=list)  # those that the message quotes

    def as_text(self) -> str:
        frames = (
            f'  File "{frame.path}", line {frame.line}, in {frame.function}\n    {frame.source}'
            for frame in self.frames
        )
        return "\n".join([*map(str.rstrip, frames), f"{self.exception}: " + "\n".join(self.message[:20])])


class _Reader:
    """Reads one process's lines. `feed` returns an error once its end is certain."""

    def __init__(self) -> None:
        self.error: Error | None = None
        self.chained = False  # the next traceback goes on from this one
        self.quoting = False  # inside the message's own excerpt of user code
        self.by_pytest = False
        self.quiet = 0  # lines since the last that meant something
        self.function, self.source = "", ""  # pytest's long style gives these before the place

    def close(self) -> Error | None:
        error, self.error, self.chained, self.quoting, self.by_pytest = self.error, None, False, False, False
        return error if error and error.exception else None

    def _begin(self, line: lines.Line) -> Error | None:
        previous = self.error
        nested = previous is not None and any(
            "SubprocException" in part for part in (previous.exception, *previous.message[:2])
        )
        goes_on = self.chained or (nested and self.quiet < 8)
        done = self.close()
        self.error, self.quiet = Error(loggers=line.loggers), 0
        if done and goes_on:
            if done.cause:
                done.cause.cause = None  # a long chain must not grow without bound
            self.error.cause = done
            return None
        return done

    def feed(self, line: lines.Line) -> Error | None:
        text, error = line.text, self.error
        self.quiet += 1
        if from_pytest := (text == "E" or text.startswith("E   ")):
            text = text[1:].lstrip() if not (error and error.exception) else text[4:]
        if _START.search(text):
            return self._begin(line)
        if fatal := _FATAL.search(text) or _SHELL.search(text) or HEAP.match(text.strip()):
            return self._feed_fatal(fatal)
        if error and text.strip().startswith(_CHAIN):
            self.chained, self.quiet = True, 0
        elif frame := _frame(text):
            return self._feed_frame(frame, line)
        elif place := _PYTEST_PLACE.match(text):
            return self._feed_pytest_place(place, line)
        elif error and error.exception and (from_pytest or not self.by_pytest):
            self._feed_message(error, text)
        elif (raised := _RAISED.match(text.strip())) and self._is_raised(text, raised[1], from_pytest):
            done = self._begin(line) if not error or error.exception else None
            assert self.error
            self.error.exception, self.error.message = raised[1], [raised[2] or ""]
            self.by_pytest, self.quiet = from_pytest, 0
            return done
        else:
            self._feed_source(text, line.quoted)
        return self.close() if self.quiet > _PATIENCE else None

    def _is_raised(self, text: str, name: str, from_pytest: bool) -> bool:
        if _BARE.match(text.strip()):
            return True
        if from_pytest:
            return bool(_LOOKS_RAISED.search(name))
        waiting = self.error is not None and bool(self.error.frames) and not self.error.exception
        # An unindented name right under a frame is an exception, whatever it is called.
        return waiting and (bool(_LOOKS_RAISED.search(name)) or (self.quiet <= 3 and not text.startswith(" ")))

    def _feed_fatal(self, found: re.Match[str]) -> Error | None:
        """One crash may be told three times: by glibc, by Python's dump, and by the shell."""
        if self.error and self.error.is_signal and self.quiet < 12 and found.re is not HEAP:
            if found.re is _SHELL:
                return self.close()
            if not self.error.frames:
                return None
        done = self.close()
        name, message = ("SIGABRT", found[0]) if found.re is HEAP else (_SIGNALS[found[1][:3]], "")
        self.error, self.quiet = Error(exception=name, message=[message], is_signal=True), 0
        return done

    def _feed_frame(self, frame: Frame, line: lines.Line) -> Error | None:
        error, done = self.error, None
        if error and error.is_signal and self.quiet < 12 and "," not in line.text.rpartition("line ")[2]:
            if not self.quoting and len(error.frames) < _MOST_FRAMES:
                error.frames.insert(0, frame)  # a dump lists the innermost first
        elif error and error.exception and self.quoting and self.quiet < 4:
            error.user_frames = [*error.user_frames[-_MOST_FRAMES:], frame]
        else:
            if not error or error.exception:
                done = self._begin(line)
            assert self.error
            self.error.frames = [*self.error.frames[-_MOST_FRAMES:], frame]
        self.quiet = 0
        return done

    def _feed_pytest_place(self, place: re.Match[str], line: lines.Line) -> Error | None:
        frame = Frame(place["path"], int(place["line"]), self.function, self.source)
        self.function = self.source = ""
        if self.error and self.by_pytest and not line.text.endswith(":"):  # the last frame follows the error
            self.error.frames.append(frame)
            self.quoting = False
            return None
        self.quoting = False
        return self._feed_frame(frame, line)

    def _feed_message(self, error: Error, text: str) -> None:
        if error.is_signal:
            if text.startswith(("Thread 0x", "Current thread 0x")):  # only the thread that crashed matters
                self.quoting, self.quiet = text.startswith("Thread"), 0
            return
        if _USER_CODE.match(text.strip()):
            self.quoting, self.quiet = True, 0
        elif self.quoting and self.quiet == 1 and error.user_frames:
            error.user_frames[-1] = error.user_frames[-1]._replace(source=text.strip())
        if len(error.message) < _MOST_MESSAGE:
            error.message.append(text[:1000] if len(error.message) > 2 else text)

    def _feed_source(self, text: str, quoted: bool) -> None:
        frames = self.error.frames if self.error and not self.error.exception else []
        if (defined := _PYTEST_DEF.match(text)) and not self.function:
            self.function = defined[1]
        if quoted and self.function and text.startswith("  "):
            self.source = text.strip()
        if marked := _MARKED_SOURCE.match(text.strip()):
            if frames:
                frames[-1] = frames[-1]._replace(line=int(marked[1]), source=marked[2].strip())
        elif frames and not frames[-1].source and self.quiet <= 2 and not text.strip()[:1].isdigit():
            frames[-1] = frames[-1]._replace(source=text.strip())


def _frame(text: str) -> Frame | None:
    found = _FRAME.match(text)
    for pattern in _OTHER_FRAMES if not found and len(text) < 600 else ():
        found = found or pattern.match(text.strip())
    if not found:
        return None
    path = (
        found["path"].replace("Cell In", "<cell").replace("]", "]>")
        if found["path"].startswith("Cell")
        else found["path"]
    )
    return Frame(path, int(found["line"] or 0), (found["function"] or "<module>").rpartition(".")[2])


class Parser:
    """Keeps the lines of interleaved ranks apart."""

    def __init__(self) -> None:
        self._readers: dict[tuple[str, int], _Reader] = {}

    def busy(self) -> bool:
        return bool(self._readers)

    def errors(self, raw_lines: Iterable[str]) -> Iterator[tuple[str, Error]]:
        """Each error, with the name of the stream that it came on."""
        for number, raw in enumerate(raw_lines):
            line = lines.clean(raw)
            key = (line.stream, line.loggers)
            reader = self._readers.get(key) or _Reader()
            if error := reader.feed(line):
                yield line.stream, error
            if reader.error or (reader.function and reader.quiet < _PATIENCE):
                self._readers[key] = reader
            else:
                self._readers.pop(key, None)
            if number % 100_000 == 0 or len(self._readers) > _MOST_STREAMS:
                yield from self._close_idle(key)
        for (stream, _), reader in self._readers.items():
            if error := reader.close():
                yield stream, error
        self._readers.clear()

    def _close_idle(self, active: tuple[str, int]) -> Iterator[tuple[str, Error]]:
        """A rank that has died writes no more lines, so nothing else would end its error."""
        for key, reader in list(self._readers.items()):
            idle = reader.quiet > 20 or len(self._readers) > _MOST_STREAMS // 2
            if key != active and idle:
                if error := self._readers.pop(key).close():
                    yield key[0], error
            elif key != active:
                reader.quiet += 20


def errors_in(text: str) -> list[Error]:
    return [error for _, error in Parser().errors(line[: lines.LINE_CHARS] for line in text.splitlines())]


def dumped_frames(dump: str) -> list[Frame]:
    """The deepest stack in a faulthandler dump, outermost frame first."""
    stacks = ([frame for line in part.splitlines() if (frame := _frame(line))] for part in dump.split("\n\n"))
    return max(stacks, key=len)[::-1]
