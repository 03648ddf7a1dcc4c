"""What an attempt comes to, and in the end a whole trial."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from compilecheck.logs import parse
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.faults import Blame, Chose
from compilecheck.protocol.locating import Located
from compilecheck.protocol.timing import Timed
from compilecheck.report.model import Status
from compilecheck.report.performance import MemoryGrowth, SecondStart
from compilecheck.verdicts import signature
from compilecheck.verdicts.signature import Signature

_MOST_CHARS = 200  # of a message in a summary; CUDA's for running out of memory lists every process


class WorkerFault(Exception):
    """A bug in compilecheck's own worker."""


@dataclass(frozen=True)
class Judgement:
    """Each step of a trial takes one and returns one."""

    status: Status
    reason: str | None = None
    signature: Signature | None = None
    traceback: str = ""
    # The failure is the compiler's only if the program works without it.
    needs_control: bool = False
    # The machine was at fault, so the same trial may well succeed later.
    transient: bool = False
    # Our replays may have been in the way, so that a lower level of comparison could still give a verdict.
    may_be_ours: bool = False

    attempt: Attempt = Attempt()  # the one that it is about
    attempts: int = 1
    failed_attempts: int = 0
    warnings: Sequence[str] = ()
    ranks: Sequence[int] = ()  # those that saw the failure
    timed: Sequence[Timed] = ()
    located: Located | None = None
    choices: Sequence[Chose] = ()  # the program's own, which the failure may need
    blame: Blame | None = None
    memory: MemoryGrowth | None = None
    second_start: SecondStart | None = None

    @property
    def name(self) -> str:
        """Two attempts agree when their names are equal."""
        return self.signature.id if self.signature else self.status


def inconclusive(reason: str, transient: bool = False, may_be_ours: bool = False) -> Judgement:
    return Judgement("inconclusive", reason, transient=transient, may_be_ours=may_be_ours)


@functools.lru_cache(maxsize=16)  # one judgement asks several times
def error_in(text: str) -> parse.Error:
    if errors := parse.errors_in(text):
        return errors[0]  # any later one is a traceback that the message quotes
    exception = "SystemExit" if text.startswith("SystemExit: ") else "Error"
    return parse.Error(exception=exception, message=text.removeprefix("SystemExit: ").strip().splitlines()[-1:])


def summary(text: str) -> str:
    """An exception in one line, with the user's own line if the traceback has one."""
    found = signature.of_error(error_in(text))
    where = f" (line {found.user_frame.line} of {found.user_frame.path.rpartition('/')[2]})" if found.user_frame else ""
    message = found.message if len(found.message) <= _MOST_CHARS else f"{found.message[:_MOST_CHARS]}..."
    return f"{found.exception}: {message}{where}"
