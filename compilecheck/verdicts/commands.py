"""A command tells of its own failure only by its exit code and its output."""

import re
from dataclasses import replace

from compilecheck.logs import parse
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.outcomes import CommandFailed, ScriptError

# These only say that a child process failed. The child's own error stands before them.
_RELAYED = ("ChildFailedError", "CalledProcessError", "ProcessExitedException")
_OWN_CODES = range(1, 128)  # the others tell of a signal
_FAILED_TEST = re.compile(r"(?m)^FAILED (\S+::.+?)(?: - .*)?$")  # in pytest's summary


def with_its_error(attempt: Attempt) -> Attempt:
    """A command that failed becomes a program that raised the last error in its output."""
    if not isinstance(failed := attempt.main.last(CommandFailed), CommandFailed):
        return attempt
    errors = [each for each in parse.errors_in(attempt.output) if not each.exception.endswith(_RELAYED)]
    last_line = attempt.output.strip().rpartition("\n")[2][:200]
    said = f"the command exited with code {failed.code}{f' after: {last_line}' if last_line else ''}"
    if failed.code in _OWN_CODES:
        said = f"SystemExit: {said}"
    text = f"Traceback (most recent call last):\n{errors[-1].as_text()}\n" if errors else said
    tests = _FAILED_TEST.findall(attempt.output)
    error = ScriptError(text, test=tests[-1] if tests else "")
    events = [error if event is failed else event for event in attempt.main.events]
    return replace(attempt, processes=[replace(attempt.main, events=events), *attempt.processes[1:]])
