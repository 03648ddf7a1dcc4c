"""Reads the errors in one process's lines: Python's tracebacks, pytest's, a notebook's, and fatal signals."""

import re
from dataclasses import dataclass, field, replace

from compilecheck.frames import CRASH, FATAL_LINE, FRAME_LINE, Frame, signal_of
from compilecheck.logs import boxes, lines

_MOST_FRAMES = 400
_MOST_MESSAGE_LINES = 300
# After how many lines that mean nothing is each of these taken to be over?
_ERROR_GAP = 400
_DUMP_GAP = 12
_SUBPROCESS_GAP = 8  # between a compile worker's error and the traceback that its message quotes
_USER_CODE_GAP = 4

_START = re.compile(r"(?:^|\s)(?:Exception Group )?Traceback \(most recent call last\):?$")
_OTHER_FRAMES = [
    re.compile(pattern)
    for pattern in (
        r"(?P<path>\S+\.py):(?P<line>\d{1,9}): in (?P<function>\S+)$",  # pytest
        r"File (?P<path>[^\"]+?):(?P<line>\d{1,9})(?:,? in (?P<function>[\w.<>]+).*)?$",  # IPython
        r"(?P<path>Cell In ?\[\d+\])(?:, line |:)(?P<line>\d{1,9})(?:,? in (?P<function>[\w.<>]+).*)?$",
        r"(?P<path>\S+\.py|<ipython-input\S+>) in (?P<function>[\w.]+|<[^>]+>)(?:\(.*)?(?P<line>)$",  # Colab
    )
]
# The start of a frame that is none, since its line was wrapped. A SyntaxError's place has no function either.
_BROKEN_FRAME = re.compile(r'\s*File(?:$| "(?![^"]*", line \d+$)|.*torch[/\\]_.*", line \d+$)')
_PYTEST_PLACE = re.compile(r"(?P<path>\S+\.py):(?P<line>\d{1,9}):(?: \w+)?$")
_PYTEST_DEF = re.compile(r"\s+(?:async )?def (\w+)\(")
_MARKED_SOURCE = re.compile(r"-*> *(\d{1,9}) (.*)")
_NAME = r"(?:[A-Za-z_]\w*\.)*[A-Z_]\w*"
_RAISED = re.compile(rf"({_NAME})(?::(?: (.*))?)?$")
_LOOKS_RAISED = re.compile(r"(Error|Exception|Failed|Unsupported|Interrupt|Exit|Iteration|Exceeded)$|^torch\.")
_BARE = re.compile(r"(torch\._(dynamo|inductor)|triton)\.[\w.]+: ")
_CHAIN = ("The above exception was the direct cause", "During handling of the above exception")
_USER_CODE = re.compile(
    r"(Found from|from user code|User code|Original traceback|User stack|The forward output was created here)\b",
    re.IGNORECASE,
)
_SHELL = re.compile(rf"{CRASH} +\(core dumped\)")
HEAP = re.compile(
    r"(?:free|malloc|realloc|munmap_chunk|malloc_consolidate)\(\): \w.*|double free or corruption.*"
    r"|corrupted (?:size vs\. prev_size|double-linked list).*|Fatal glibc error: malloc.*|malloc\.c:\d+: .*"
)


@dataclass
class Error:
    frames: list[Frame] = field(default_factory=list)  # outermost first
    exception: str = ""
    message: list[str] = field(default_factory=list)
    cause: "Error | None" = None
    is_signal: bool = False
    loggers: int = 0
    user_frames: list[Frame] = field(default_factory=list)  # those that the message quotes
    began_at: int = 0  # the line of its "Traceback", if it has one
    broken_at: int = 0  # the first line that is only a part of a frame
    broken_text: str = ""  # all such lines

    @property
    def cropped(self) -> bool:
        own = any(frame.source.endswith(boxes.CROPPED) for frame in self.frames)
        return own or bool(self.cause and self.cause.cropped)

    def uncropped(self) -> "Error":
        """As it would be if each line of source that rich may have cropped did end there."""
        frames = [frame._replace(source=frame.source.removesuffix(boxes.CROPPED)) for frame in self.frames]
        return replace(self, frames=frames, cause=self.cause and self.cause.uncropped())

    def as_text(self) -> str:
        message = "\n".join(self.message[:20])
        return "\n".join([*(frame.as_text() for frame in self.frames), f"{self.exception}: {message}"])


class Reader:
    """Reads the lines of one stream, and gives an error once its end is certain.

    At most one error is open. Until it has its `exception`, frames are its own. From then on, lines are its message,
    and a frame either belongs to the user code that the message quotes, or begins the next error. An error that is
    given with no `exception` is a traceback that never came to an end. Every list is bounded, whatever the input.

    To read another form of frame, add it to `_OTHER_FRAMES`, and its start to the anchors in prefixes.py.
    """

    def __init__(self) -> None:
        self.error: Error | None = None
        self.chained = False  # the next traceback goes on from this one
        self.quoting = False  # inside the message's own excerpt of user code
        self.in_other_thread = False  # inside a dump, at a thread that did not crash
        self.by_pytest = False
        self.quiet = 0  # lines since the last that meant something
        self.function, self.source = "", ""  # pytest's long style gives these before the place
        self.box: boxes.Box | None = None
        self.previous = ""
        self.fed_at = 0  # among the lines of all streams

    def busy(self) -> bool:
        return bool(self.error or (self.function and self.quiet < _ERROR_GAP))

    def feed(self, line: lines.LogLine) -> list[Error]:
        if boxes.is_top(line.text):
            texts = [*(self.box.flush() if self.box else []), "Traceback (most recent call last):"]
            self.box = boxes.Box(line.text)
        elif self.box:
            texts = self.box.feed(line.text)
            self.box = None if self.box.finished else self.box
        else:
            error = self._feed(line.text.rstrip(), line)
            return [error] if error else []
        return [error for text in texts if (error := self._feed(text.rstrip(), line))]

    def finish(self) -> list[Error]:
        errors = [self._feed(text.rstrip(), lines.LogLine(text)) for text in (self.box.flush() if self.box else [])]
        return [error for error in (*errors, self._close()) if error]

    def _close(self) -> Error | None:
        error, self.error = self.error, None
        self.chained = self.quoting = self.in_other_thread = self.by_pytest = False
        # The errors in a group follow it, each with its own traceback.
        return error if error and not error.exception.endswith("ExceptionGroup") else None

    def _begin(self, line: lines.LogLine) -> Error | None:
        previous = self.error
        nested = previous is not None and any(
            "SubprocException" in part for part in (previous.exception, *previous.message[:2])
        )
        goes_on = self.chained or (nested and self.quiet < _SUBPROCESS_GAP)
        done = self._close()
        self.error, self.quiet = Error(loggers=line.loggers), 0
        if done and done.exception and goes_on:
            if done.cause:
                done.cause.cause = None  # a long chain must not grow without bound
            self.error.cause = done
            return None
        return done

    def _feed(self, text: str, line: lines.LogLine) -> Error | None:
        error, previous, self.previous = self.error, self.previous, text
        self.quiet += 1
        if from_pytest := (text == "E" or text.startswith("E   ")):
            text = text[1:].lstrip() if not (error and error.exception) else text[4:]
        if "Traceback" in text and _START.search(text):
            done = self._begin(line)
            assert self.error
            self.error.began_at = line.number
            return done
        if fatal := FATAL_LINE.search(text) or ("(core" in text and _SHELL.search(text)) or HEAP.match(text.strip()):
            return self._feed_fatal(fatal)
        if error and text.strip().startswith(_CHAIN):
            self.chained, self.quiet = True, 0
        elif frame := _frame_in(text):
            return self._feed_frame(frame, line, text)
        elif ".py:" in text and (place := _PYTEST_PLACE.match(text)):
            return self._feed_pytest_place(place, line)
        elif error and error.exception and (from_pytest or not self.by_pytest):
            self._feed_message(error, text)
        elif _BROKEN_FRAME.match(text) or (text.isidentifier() and text.islower() and _ends_a_frame(previous)):
            self._feed_broken_frame(text, line)
        elif (raised := _RAISED.match(text.strip())) and self._is_raised(text, raised[1], from_pytest):
            done = self._begin(line) if not error or error.exception else None
            assert self.error
            self.error.exception, self.error.message = raised[1], [raised[2] or ""]
            self.by_pytest, self.quiet = from_pytest, 0
            return done
        else:
            self._feed_source(text, line.quoted)
        return self._close() if self.quiet > _ERROR_GAP else None

    def _is_raised(self, text: str, name: str, from_pytest: bool) -> bool:
        if _BARE.match(text.strip()):
            return True
        if from_pytest:
            return bool(_LOOKS_RAISED.search(name))
        error = self.error
        if not error or error.exception or not (error.frames or error.broken_at):
            return False
        # An unindented name right under a frame is an exception, whatever it is called.
        return bool(_LOOKS_RAISED.search(name)) or (
            self.quiet <= 3 and not text.startswith(" ") and not error.broken_at
        )

    def _feed_fatal(self, found: re.Match[str]) -> Error | None:
        """One crash may be told three times: by glibc, by Python's dump, and by the shell."""
        if self.error and self.error.is_signal and self.quiet < _DUMP_GAP and found.re is not HEAP:
            if found.re is _SHELL:
                return self._close()
            if not self.error.frames:
                return None
        done = self._close()
        name, message = ("SIGABRT", found[0]) if found.re is HEAP else (signal_of(found), "")
        self.error, self.quiet = Error(exception=name, message=[message], is_signal=True), 0
        return done

    def _feed_frame(self, frame: Frame, line: lines.LogLine, text: str) -> Error | None:
        error, done = self.error, None
        if error and error.is_signal and self.quiet < _DUMP_GAP and "," not in text.rpartition("line ")[2]:
            if not self.in_other_thread and len(error.frames) < _MOST_FRAMES:
                error.frames.insert(0, frame)  # a dump lists the innermost first
        elif error and error.exception and self.quoting and self.quiet < _USER_CODE_GAP:
            error.user_frames = [*error.user_frames[-_MOST_FRAMES:], frame]
        else:
            if not error or error.exception:
                done = self._begin(line)
            assert self.error
            self.error.frames = [*self.error.frames[-_MOST_FRAMES:], frame]
        self.quiet = 0
        return done

    def _feed_broken_frame(self, text: str, line: lines.LogLine) -> None:
        belongs_to_traceback = not self.error.exception if self.error else "torch" in text
        if belongs_to_traceback:
            self.error, self.quiet = self.error or Error(loggers=line.loggers), 0
            self.error.broken_at = self.error.broken_at or line.number
            self.error.broken_text = self.error.broken_text[-2000:] + text

    def _feed_pytest_place(self, place: re.Match[str], line: lines.LogLine) -> Error | None:
        frame = Frame(place["path"], int(place["line"]), self.function, self.source)
        self.function = self.source = ""
        self.quoting = False
        if self.error and self.by_pytest and not place[0].endswith(":"):  # the last frame follows the error
            self.error.frames = [*self.error.frames[-_MOST_FRAMES:], frame]
            return None
        return self._feed_frame(frame, line, place[0])

    def _feed_message(self, error: Error, text: str) -> None:
        if error.is_signal:
            if text.startswith(("Thread 0x", "Current thread 0x")):  # only the thread that crashed matters
                self.in_other_thread, self.quiet = text.startswith("Thread"), 0
            return
        if _USER_CODE.match(text.strip()):
            self.quoting, self.quiet = True, 0
        elif self.quoting and self.quiet == 1 and error.user_frames:
            error.user_frames[-1] = error.user_frames[-1]._replace(source=text.strip())
        if len(error.message) < _MOST_MESSAGE_LINES:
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


def _ends_a_frame(text: str) -> bool:
    """Whether a line is a frame, and so long that it may have been wrapped inside the function's name."""
    return len(text) >= 72 and bool(FRAME_LINE.match(text.lstrip()))


def _frame_in(text: str) -> Frame | None:
    found = FRAME_LINE.match(text.lstrip())
    if not found and len(text) < 600 and (" in " in text or "File " in text or "Cell In" in text):
        for pattern in _OTHER_FRAMES:
            found = found or pattern.match(text.strip())
    if not found:
        return None
    path = found["path"]
    if path.startswith("Cell In"):
        path = f"<cell{path.removeprefix('Cell In')}>"
    return Frame(path, int(found["line"] or 0), (found["function"] or "<module>").rpartition(".")[2])
