"""What one attempt comes to."""

import functools
from dataclasses import dataclass

from compilecheck.logs import parse
from compilecheck.report.model import Status
from compilecheck.verdicts import signature
from compilecheck.verdicts.signature import Signature


class WorkerFault(Exception):
    """A bug in compilecheck's own worker."""


@dataclass(frozen=True)
class Judgement:
    status: Status
    reason: str | None = None
    signature: Signature | None = None
    traceback: str = ""
    # The failure is the compiler's only if the program works without it.
    needs_control: bool = False
    # The machine was at fault, so the same trial may well succeed later.
    transient: bool = False


def inconclusive(reason: str, transient: bool = False) -> Judgement:
    return Judgement("inconclusive", reason, transient=transient)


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
    return f"{found.exception}: {found.message}{where}"
