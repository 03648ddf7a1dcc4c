"""Turns a signature into a report's record of a failure."""

import re

from compilecheck.report.model import Failure
from compilecheck.report.record import Line
from compilecheck.verdicts.catalogue import Catalogue
from compilecheck.verdicts.signature import Signature

_TRACEBACK_CHARS = 20_000
_OWN_FRAMES = re.compile(r'  File "[^"\n]*/compilecheck/worker/.*\n(?:    .*\n)*')
_FRAME = r'(?:  File ".*\n(?:    .*\n)*)'
_DEEP_STACK = re.compile(rf"^({_FRAME}{{15}}){_FRAME}+({_FRAME}{{15}})", re.MULTILINE)


def failure_of(found: Signature, traceback: str, catalogue: Catalogue) -> Failure:
    frame = found.user_frame
    traceback = _OWN_FRAMES.sub("", traceback)
    if len(traceback) > _TRACEBACK_CHARS:  # the message comes last, and matters more than the middle of a deep stack
        traceback = _DEEP_STACK.sub(r"\1  [frames left out]\n\2", traceback)
    if len(traceback) > _TRACEBACK_CHARS:
        traceback = f"{traceback[:_TRACEBACK_CHARS]}\n[cut]"
    return Failure(
        id=found.id,
        kind=found.kind,  # type: ignore[arg-type]
        exception=found.exception,
        message=found.message,
        stage=found.stage,
        direction=found.direction,
        raised_in=found.place or None,
        operator=found.operator or None,
        user_line=Line(file=frame.path, line=frame.line, source=frame.source) if frame else None,
        traceback=traceback,
        known=catalogue.lookup(found),
    )
