"""Turns a signature into a report's record of a failure."""

import re

from compilecheck.frames import PRINTED_FRAME, frames_in
from compilecheck.report.model import Failure
from compilecheck.report.record import Line
from compilecheck.verdicts.catalogue import Catalogue
from compilecheck.verdicts.signature import Signature

_TRACEBACK_CHARS = 20_000
_FRAMES_AT_EACH_END = 15


def failure_of(found: Signature, traceback: str, catalogue: Catalogue) -> Failure:
    return Failure(
        id=found.id,
        kind=found.kind,  # type: ignore[arg-type]
        exception=found.exception,
        message=found.message,
        stage=found.stage,
        direction=found.direction,
        raised_in=found.place or None,
        operator=found.operator or None,
        user_line=Line.of(found.user_frame),
        traceback=_for_the_report(traceback),
        known=catalogue.lookup(found),
    )


def _for_the_report(traceback: str) -> str:
    traceback = PRINTED_FRAME.sub(lambda frame: "" if frames_in(frame[0])[0].is_ours else frame[0], traceback)
    if len(traceback) > _TRACEBACK_CHARS:  # the message comes last, and matters more than the middle of a deep stack
        traceback = _without_middle_frames(traceback)
    if len(traceback) > _TRACEBACK_CHARS:
        traceback = f"{traceback[:_TRACEBACK_CHARS]}\n[cut]"
    return traceback


def _without_middle_frames(traceback: str) -> str:
    """A chain of exceptions has several stacks, and each keeps its own ends."""
    stacks: list[list[re.Match[str]]] = []
    for frame in PRINTED_FRAME.finditer(traceback):
        if not stacks or stacks[-1][-1].end() != frame.start():
            stacks.append([])
        stacks[-1].append(frame)
    for stack in reversed(stacks):
        if middle := stack[_FRAMES_AT_EACH_END:-_FRAMES_AT_EACH_END]:
            traceback = f"{traceback[: middle[0].start()]}  [frames left out]\n{traceback[middle[-1].end() :]}"
    return traceback
