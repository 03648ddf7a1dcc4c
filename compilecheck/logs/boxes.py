"""Turns the boxed tracebacks of rich, which Typer and many loggers use, back into Python's own."""

import re

from compilecheck.frames import Frame

_TOP = re.compile(r"(?:[╭┌]─|\+-)[─-]* Traceback \(most recent call last\) [─-]*[╮┐+]")
_BOTTOM = ("╰─", "└─", "+-")
_PLACE = re.compile(r"(?P<path>[^:]+|[A-Z]:[^:]+):(?P<line>\d{1,9}) ?in ?(?P<function>\S+)$")
_MARKED = re.compile(r"(?:[❱>]|\\u2771) *\d+ (.*)")
_CODE = re.compile(r" +\d+(?: |$)|[╭┌│╰└+|]")
_CODE_WIDTH = 88  # rich crops longer lines of source
_MOST_HELD = 8192

CROPPED = "…"  # ends a line of source whose own end may be missing


def is_top(text: str) -> bool:
    return "(most recent call last) " in text and bool(_TOP.search(text))


class Box:
    """One box and the message under it. rich wraps paths and messages, so each is held until it is whole."""

    def __init__(self, top: str) -> None:
        found = _TOP.search(top)
        assert found
        self._indent, self._width = found.start(), len(found[0])
        self._inside = True
        self._held = self._last = ""
        self.finished = False

    def feed(self, text: str) -> list[str]:
        text = text[self._indent :] if not text[: self._indent].strip() else text
        if not self._inside:
            return self._feed_message(text)
        if text.startswith(_BOTTOM):
            self._inside = False
        elif text.startswith(("│", "|")):
            return self._feed_row(text.rstrip()[2:-2])
        return self.flush()

    def flush(self) -> list[str]:
        held, self._held = self._held, ""
        if not self._last:  # no line of the message has come yet
            place = _PLACE.match(held)
            return [Frame(place["path"], int(place["line"]), place["function"]).as_text()] if place else []
        return [held] if held else []

    def _feed_row(self, row: str) -> list[str]:
        if marked := _MARKED.match(row):
            source = marked[1].rstrip()
            cropped = len(source) >= _CODE_WIDTH - 1 or len(row.rstrip()) >= len(row) - 1
            return [*self.flush(), f"    {source.lstrip('│| ')}{CROPPED if cropped else ''}"]
        if not row.strip() or _CODE.match(row):
            return self.flush()
        starts_anew = row.startswith(("/", "<")) and _PLACE.match(self._held)  # a frame with no source under it
        done = self.flush() if starts_anew else []
        self._held = (self._held + row.rstrip())[:_MOST_HELD]
        return done

    def _feed_message(self, text: str) -> list[str]:
        """Joins a line to the one before if its first word would not have fitted there."""
        last, word = self._last, text.split(" ", 1)[0]
        # The console may be wider than the box. Then only the space that rich leaves at the end shows a break.
        could_break = len(last) <= self._width or last.endswith(" ")
        wrapped = word and could_break and len(last.rstrip()) + 1 + len(word) > self._width
        if self._held and wrapped:
            joint = " " if " " in last else ""  # a word that is longer than a line is cut
            self._held, self._last = (self._held.rstrip() + joint + text)[:_MOST_HELD], text
            return []
        done = self.flush()
        self._held, self._last = text, text or " "
        self.finished = not text.strip() and bool(done)
        return [*done, text] if not text.strip() else done
