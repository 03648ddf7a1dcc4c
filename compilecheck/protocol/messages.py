"""A message is a frozen dataclass, and travels as one line of JSON. Its sequences arrive as lists."""

import json
from typing import Any, TypeVar

_TAG = "$message"
_KINDS: dict[str, type["Message"]] = {}
M = TypeVar("M", bound="Message")


class ProtocolError(Exception):
    """The other side sent something that this side does not know. That is a fault in compilecheck."""


class Message:
    def __init_subclass__(cls) -> None:
        if _KINDS.setdefault(cls.__name__, cls) is not cls:
            raise TypeError(f"two kinds of message are called {cls.__name__}")


def encode(message: Message) -> bytes:
    return json.dumps(message, default=fields).encode() + b"\n"


def decode(line: bytes | bytearray | str, expected: type[M]) -> M:
    try:
        message = json.loads(line, object_hook=_message)
    except (ValueError, KeyError, TypeError) as error:
        raise ProtocolError(f"cannot read the message {line[:200]!r}: {error!r}") from None
    if not isinstance(message, expected):
        raise ProtocolError(f"expected {expected.__name__}, but got {line[:200]!r}")
    return message


def fields(message: object) -> dict[str, Any]:
    if not isinstance(message, Message):
        raise TypeError(f"a {type(message).__name__} cannot be part of a message")
    return {_TAG: type(message).__name__, **vars(message)}


def _message(given: dict[str, Any]) -> Any:
    return _KINDS[given.pop(_TAG)](**given) if _TAG in given else given
