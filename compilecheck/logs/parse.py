"""Finds the errors in a log, and the places that show signs of one that could not be read."""

import re
from collections.abc import Iterable, Iterator

from compilecheck.frames import Frame, frames_in
from compilecheck.logs import containers, tracebacks
from compilecheck.logs.lines import Lines, LogLine
from compilecheck.logs.prefixes import Prefixes
from compilecheck.logs.tracebacks import HEAP as HEAP
from compilecheck.logs.tracebacks import Error as Error

_MOST_STREAMS, _MOST_NAMES, _IDLE_LINES = 4096, 100, 400
_COMPILER_ERROR = re.compile(
    r"(?:torch\._(?:dynamo|inductor)\.exc\.|triton\.compiler\.errors\.|(?=InductorError|BackendCompilerFailed"
    r"|LoweringException|CppCompileError|InternalTorchDynamoError|TorchRuntimeError))(\w+)(?:: [^\s#]|\([\"'])"
)
_COMPILER_PATH = re.compile(r"torch[/\\]+_(?:dy|in|fu)")


class Parser:
    """Reads one log, and keeps the lines of interleaved ranks apart."""

    def __init__(self) -> None:
        self._readers: dict[tuple[str, int], tracebacks.Reader] = {}
        self._named: dict[str, int] = {}  # the compiler's exceptions, each with the first line that names it
        self._read: set[str] = set()  # those of them that are part of an error that was read
        self._found = False
        self._wrapped = self._unfinished = 0

    def errors(self, passages: Iterable[containers.Passage]) -> Iterator[tuple[str, Error]]:
        """Each error, with the name of the stream that it came on. Wrapped ones are among them: see `is_wrapped`."""
        for stream, error in self._all(Lines(passages)):
            self._account_for(error)
            if whole := error if error.exception else error.cause:
                yield stream, whole

    def unread(self) -> tuple[int, str] | None:
        """After `errors`: the first line with a sign of a compiler error that was not read, and what is wrong there."""
        if self._wrapped:
            return self._wrapped, "a frame of its traceback is cut or wrapped onto the next line"
        # Once one rank has told its error, the launcher often ends the others in the middle of theirs.
        if self._unfinished and not self._found:
            return self._unfinished, "its traceback ends without an exception"
        missed = [(number, name) for name, number in self._named.items() if name not in self._read]
        return (missed[0][0], f"{missed[0][1]} is named outside any traceback that could be read") if missed else None

    def _account_for(self, error: Error) -> None:
        chain = [error]
        while cause := chain[-1].cause:
            chain.append(cause)
        for each in chain:
            if not _shows_compiler(each):
                continue
            if each.broken_at:
                self._wrapped = self._wrapped or each.broken_at
            elif not each.exception:
                self._unfinished = self._unfinished or each.began_at
            else:
                self._found = True
                told = "\n".join([f"{each.exception}: {each.message[0]}.", *each.message[1:]])
                self._read |= {each.exception.rpartition(".")[2], *(name for name in self._named if name in told)}

    def _all(self, lines: Lines) -> Iterator[tuple[str, Error]]:
        prefixes, readers, count, next_sweep = Prefixes(lines), self._readers, 0, 0
        while line := lines.next(skip=not readers):
            line, count = prefixes.strip(line), count + 1
            text, key = line.text, (line.stream, line.loggers)
            if "Error" in text or "Failed" in text or "Exception" in text or ".exc." in text:
                self._note_names(line)
            reader = readers.get(key) or tracebacks.Reader()
            for error in reader.feed(line):
                yield line.stream, error
            if reader.busy():
                readers[key], reader.fed_at = reader, count
            else:
                readers.pop(key, None)
            if count > next_sweep:
                yield from self._close_idle(count)
                next_sweep = count + 100 + len(readers)
        for (stream, _), reader in readers.items():
            yield from ((stream, error) for error in reader.finish())
        readers.clear()

    def _note_names(self, line: LogLine) -> None:
        if len(self._named) < _MOST_NAMES:
            for name in _COMPILER_ERROR.findall(line.text):
                self._named.setdefault(name, line.number)

    def _close_idle(self, count: int) -> Iterator[tuple[str, Error]]:
        """A rank that has died writes no more lines, so nothing else would end its error."""
        usual = _IDLE_LINES + 20 * len(self._readers)
        for key, reader in list(self._readers.items()):
            awaited = reader.error and reader.error.began_at and not reader.error.exception
            if count - reader.fed_at > usual * (50 if awaited else 1) or len(self._readers) > _MOST_STREAMS:
                yield from ((key[0], error) for error in self._readers.pop(key).finish())


def _shows_compiler(error: Error) -> bool:
    named = error.exception.startswith(("torch._", "triton."))
    return (
        named
        or any(frame.is_compiler for frame in reversed(error.frames))
        or bool(_COMPILER_PATH.search(error.broken_text))
    )


def is_wrapped(error: Error) -> bool:
    """Whether a compiler's error lost frames to wrapped lines, so that its signature would be a wrong one."""
    return bool(error.broken_at and _shows_compiler(error)) or bool(error.cause and is_wrapped(error.cause))


def errors_in(text: str) -> list[Error]:
    return [error for _, error in Parser().errors(containers.of_plain_text(["\n".join(text.splitlines())]))]


def dumped_frames(dump: str) -> list[Frame]:
    """The deepest stack in a faulthandler dump, outermost frame first."""
    stacks = [frames_in(thread) for thread in dump.split("\n\n")]
    return [frame._replace(source="") for frame in reversed(max(stacks, key=len))]  # a dump quotes no source
