"""Reads torch's log, because torch gives up on some work with only a warning."""

import logging

from compilecheck.protocol.events import UnanalysedKernel
from compilecheck.worker import channel
from compilecheck.worker.patches import Patches


def install(patches: Patches) -> None:
    for logger in map(logging.getLogger, ("torch._dynamo.convert_frame", "torch._dynamo")):
        logger.addFilter(_read)
        patches.callback(logger.removeFilter, _read)


def _read(record: logging.LogRecord) -> bool:
    message = str(record.msg)
    if "WON'T CONVERT" in message:
        channel.doubt("an error was suppressed (suppress_errors) and a function fell back to eager")
    elif "hit config." in message and channel.current_phase() == "script":
        # Inside a compiled call, `frame_compiles` reports it with its guard.
        function = next((each for each in record.args or () if str(each).startswith("'")), "a function")
        channel.doubt(f"{function} hit the recompile limit and fell back to eager")
    elif "assuming every input is mutated" in message:
        channel.send(UnanalysedKernel())
    return True
