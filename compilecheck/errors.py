"""The errors that users see as a message, never as a traceback."""

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """Wrong usage or unreadable input. The message names the cause and the likely fix."""


class NoVerdict(Exception):
    """Nothing could be run, through no fault of the request: a broken install, a lost index."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    known = list(choices)
    if close := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(known)}." if known else "There are none."
