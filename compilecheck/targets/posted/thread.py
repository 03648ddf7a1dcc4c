"""The posts of a report, from plain text, Markdown, or the JSON of GitHub's API and of `gh issue view --json`."""

import json
import re
from typing import Any

from compilecheck.errors import UsageError

_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
# What copying from a web page or a coloured terminal leaves in code.
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\u200b\ufeff\0]")
_WIDE_SPACE = re.compile(r"[\xa0\u2002-\u200a\u202f]")
_FOLDING = re.compile(r"(?i)<summary>.*?</summary>|</?(?:details|summary)(?: open)?>")
_PREFORMATTED = re.compile(r"(?im)^ *(?:<pre>(?:<code>)?)|(?:</code>)?</pre> *$")


def posts(text: str, name: str) -> list[str]:
    """The opening one comes first. Text that is not JSON counts as one post."""
    if not text.strip():
        raise UsageError(f"{name} is empty.")
    is_json = name.lower().endswith(".json") or _STARTS_AS_JSON.match(text)
    return [_cleaned(each) for each in (_of_json(text, name) if is_json else [text])]


def _of_json(text: str, name: str) -> list[str]:
    try:
        saved = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} seems to be JSON, but is not valid JSON ({error}).") from None
    entries = saved if isinstance(saved, list) else [saved]
    if sum(isinstance(each, dict) and "title" in each for each in entries) > 1:
        raise UsageError(f"{name} holds several issues. Save one, as with: gh issue view N --json title,body,comments")
    found = [post for each in entries for post in _of_entry(each)]
    if not found:
        raise UsageError(
            f"{name} is JSON, but has no body of an issue. Save one with: gh issue view N --json title,body,comments"
        )
    return found


def _of_entry(entry: Any) -> list[str]:
    if not isinstance(entry, dict):
        return []
    own = [f"{entry.get('title') or ''}\n\n{entry['body'] or ''}"] if "body" in entry else []
    replies = entry.get("comments")  # the API gives only their number
    return own + [post for each in (replies if isinstance(replies, list) else []) for post in _of_entry(each)]


def _cleaned(text: str) -> str:
    text = re.sub(r"\r\n?", "\n", text).encode(errors="replace").decode()
    text = _WIDE_SPACE.sub(" ", _INVISIBLE.sub("", text))
    return _PREFORMATTED.sub("\n```\n", _FOLDING.sub("\n", text))
