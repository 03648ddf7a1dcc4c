"""Keeps passwords and tokens out of everything that is shown or saved.

`remember` is told the arguments of a run. From then on `hide` takes their secrets out of any text, so that it does
not matter whether one comes back in a command, a name, or the message of the target's own error.
"""

import contextlib
import functools
import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

HIDDEN = "REDACTED"  # a plain word, which means nothing to a shell or to Markdown
_TELLING = 6  # a shorter secret may be any word or number, so it is hidden only beside its name

_ALWAYS = ("password", "passwd", "passphrase", "secret", "apikey", "credential", "credentials", "authorization")
_OWNERS = {"api", "access", "secret", "private", "auth", "license", "account", "wandb", "hf", "openai", "db", "basic"}
# To a language model, a token is a piece of text.
_OF_TEXT = {
    *("eos", "bos", "pad", "unk", "mask", "sep", "cls", "class", "start", "end", "stop", "special", "image"),
    *("max", "min", "num", "n", "per", "first", "last", "next"),
}
_SWITCHES = {"no", "with", "add", "enable", "disable"}
_PLAIN = re.compile(r"true|false|none|null|[\d.,]{1,9}|<.*>|\[.*\]", re.IGNORECASE)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]*[A-Za-z0-9]{16}[\w+/=-]*")

_NAMED_INSIDE = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,80})["']?(?:=|: ?)["']?(?:(?:Bearer|Basic|Token) )?(?=(?P<value>[^\s"',&}]+))"""
)
_OPTION = re.compile(r"(?<![\w-])(?P<name>--[\w.-]{1,80})(?:=| +)'?(?P<value>[^\s\"'-][^\s\"']{7,})")
_USER_IN_URL = re.compile(r"://(?:[^/\s\"]{1,500}@|[^/\s\":@]{1,200}:(?!\d+/)[^\s\"@]{1,300}@)")
_QUERY = re.compile(r"(?<=[?&])(?P<name>[\w.-]{1,80})=(?P<value>[^\s\"'&#]+)")
_ISSUED = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{30,}|gh[opsur]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|sk-[\w-]{30,}"
    r"|AKIA[A-Z0-9]{16}|xox[abp]-[\w-]{20,})"
)

_remembered: dict[re.Pattern[str], tuple[str, str]] = {}  # a pattern for each secret, with its name and value


def is_secret(name: str, value: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+(?![a-z])", name)]
    if not words or not value or value == HIDDEN or words[0] in _SWITCHES:
        return False
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    if last.endswith(_ALWAYS):
        secret = value.lower() not in ("true", "false", "none")
    elif last.endswith("token"):
        a_word = name == "token" and (len(value) < 8 or value.isalpha())  # in a script's variable of that name
        secret = before not in _OF_TEXT and not _PLAIN.fullmatch(value) and not a_word
    elif last in ("key", "pass", "pwd", "auth", "pat", "sig", "signature"):
        secret = (before in _OWNERS and not _PLAIN.fullmatch(value)) or bool(_RANDOM.fullmatch(value))
    else:
        return False
    return secret and not ("/" in value and os.path.exists(value))  # a path says where the secret is


def _secrets_in(words: Sequence[str], depth: int = 0) -> Iterator[tuple[str, str]]:
    for word, following in zip(words, [*words[1:], "--"]):
        name, equals, value = word.partition("=")
        pairs = [(found["name"], found["value"]) for found in _NAMED_INSIDE.finditer(word)]  # in JSON, a header, a URL
        if equals and re.fullmatch(r"[\w.+-]+", name):
            pairs += [(name, part) for part in (value, *value.split(","))]
        elif re.fullmatch(r"-[\w.-]+", word) and not following.startswith("--"):
            pairs.append((word, following))
        for name, value in (pair for pair in pairs if is_secret(*pair)):
            if parameter := re.fullmatch(r"\{(\w+)\}?", value):  # in a command, it stands for what -p gives
                given = (each.partition("=") for each in words)
                yield from (
                    (key, part) for key, _, values in given if key == parameter[1] for part in values.split(",")
                )
            else:
                yield name, value
        yield from (("", found[1]) for found in re.finditer(r"://[^/\s:@]*:([^/\s]+)@", word))
        if " " in word and depth < 2:  # a command of its own, as after `sh -c`
            with contextlib.suppress(ValueError):
                yield from _secrets_in(shlex.split(word), depth + 1)


def holds_secret(words: Sequence[str]) -> bool:
    return any(_secrets_in(words)) or any(hide(word) != word for word in words)


def remember(words: Sequence[str]) -> None:
    """The secrets among these arguments are hidden from now on."""
    for name, value in _secrets_in(words):
        _add(name, value)


def remember_parameters(params: Mapping[str, object]) -> None:
    texts = (each for each in params.items() if isinstance(each[1], str) or _could_name_a_secret(each[0]))
    remember([f"{name}={value}" for name, value in texts])


@functools.cache
def _could_name_a_secret(name: str) -> bool:
    return is_secret(name, "0a" * 16)


def remember_environment() -> None:
    for name, value in os.environ.items():
        # A value such as `postgres` would hide that word everywhere.
        if len(value) >= 8 and not value.isalpha() and is_secret(name, value):
            _add(name, value)


def _add(name: str, value: str) -> None:
    # As it is, and as a shell, Python and JSON quote it.
    forms = {value, value.replace("'", "'\"'\"'"), repr(value)[1:-1], json.dumps(value)[1:-1]}
    spelled = "|".join(map(re.escape, sorted(forms, key=lambda form: (-len(form), form))))
    if len(value) >= _TELLING:
        start = "(?<![A-Za-z])" if value.isalpha() else ""  # it may follow an escape such as \n, but not in a word
        _remembered[re.compile(rf"({start})(?:{spelled})(?![A-Za-z0-9])")] = name, value
    elif name:
        named = rf"""(?<![\w-]){re.escape(name)}["']?[=:, ]+["']?(?:Bearer )?"""
        _remembered[re.compile(rf"({named})(?:{spelled})(?!\w)")] = name, value


def without_credentials(text: str) -> str:
    """Without the user and password of any URL."""
    return _USER_IN_URL.sub("://", text)


def hide(text: str) -> str:
    for pattern in sorted(_remembered, key=lambda each: -len(_remembered[each][1])):  # one may be part of another
        text = pattern.sub(rf"\1{HIDDEN}", text)
    if "://" in text:
        text = _QUERY.sub(_hide_value, without_credentials(text))
    if "--" in text:  # in a log, or in a report that an earlier release saved
        text = _OPTION.sub(_hide_value, text)
    return _ISSUED.sub(HIDDEN, text)


def _hide_value(found: re.Match[str]) -> str:
    value = found["value"]
    if value.rstrip(".,:;)") == HIDDEN or not is_secret(found["name"], value):  # a sentence may go on after it
        return found[0]
    return found[0].removesuffix(value) + HIDDEN


def savable(text: str) -> str:
    """Without secrets, and with what UTF-8 cannot hold, such as the bytes of an odd file name, written out."""
    return hide(text).encode(errors="backslashreplace").decode()


def savable_data(data: Any, also: Callable[[str], str] = str) -> Any:
    """A copy of what JSON can hold, in which each string is savable and has been through `also`."""
    named, known = set(_remembered.values()), tuple(_remembered)
    cleaned = _cleaner(known) if also is str else functools.cache(lambda text: also(savable(text)))

    def copy(value: Any, key: object = None) -> Any:
        if isinstance(value, dict):
            return {cleaned(name) if isinstance(name, str) else name: copy(each, name) for name, each in value.items()}
        if isinstance(value, (list, tuple)):
            return [copy(each) for each in value]
        if named and (key, str(value)) in named:
            return HIDDEN
        return cleaned(value) if isinstance(value, str) else value

    return copy(data)


@functools.lru_cache(maxsize=1)
def _cleaner(_secrets: tuple[object, ...]) -> Callable[[str], str]:
    """The records of a run repeat most of their text. What is known about it holds until there is a new secret."""
    return functools.lru_cache(maxsize=1024)(savable)
