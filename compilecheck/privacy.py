"""Keeps passwords and tokens out of everything that is shown or saved.

`remember` is told the arguments of a run, and `remember_program` its source. From then on `hide` takes their secrets
out of any text, so that it does not matter whether one comes back in a command, a name, or the message of the target's
own error. `hide` also takes out what it can tell by itself, by a name or with the scanner.
"""

import contextlib
import functools
import itertools
import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from compilecheck import scanner

HIDDEN = "REDACTED"  # a plain word, which means nothing to a shell or to Markdown
_TELLING = 6  # a shorter secret may be any word or number, so it is hidden only beside its name

_ALWAYS = ("password", "passwd", "passphrase", "secret", "apikey", "credential", "creds", "authorization")
_OWNERS = {"api", "access", "secret", "private", "auth", "license", "account", "wandb", "hf", "openai", "db", "basic"}
# To a language model, a token is a piece of text.
_OF_TEXT = {
    *("eos", "bos", "pad", "unk", "mask", "sep", "cls", "class", "start", "end", "stop", "special", "image"),
    *("max", "min", "num", "n", "per", "first", "last", "next"),
}
# A name that ends in one of these says something about a secret, and does not hold it.
_ABOUT = {"file", "path", "dir", "name", "type", "id", "url", "env", "var", "len", "length", "size", "count", "prompt"}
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
    r"|(?<=PRIVATE KEY-----)(?:\s|\\n)*[A-Za-z0-9+/=]{20}(?:[A-Za-z0-9+/=\s]|\\n)*"
)
_HINT = re.compile(r"key|pass|pwd|secret|token|cred|auth", re.IGNORECASE)
# A quoted value after its name: in source, in JSON, or in a guard such as L['cfg']['api_key'] == 'T'.
_ASSIGNED = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{3,80})["']?\]?(?:: ?str)? *(?:[=!]=|=|:) *(["'])(?P<value>[^\s"'\\]{1,500})\2"""
)
_UNQUOTED = re.compile(r"""(?m)(?<![\w.-])(?P<name>[\w.-]{3,80})(?: *= *|: +)(?P<value>[^\s"'$][^\s"']*) *(?:#.*)?$""")
_LONG_WORD = re.compile(r"(?:(?<![\w+/.\\-])|(?<=\\[nt]))[\w+/.-]{19,2000}[\w+/-]={0,2}", re.ASCII)
_SAYS_HASH = re.compile(
    r"(?:hash|sha\d*|md5|commit|digest|checksum|revision|version|payload|signature|(?<![a-z])(?:git|id|rev))\W{1,6}$",
    re.IGNORECASE,
)
_FILE = re.compile(r"[\w.~/+-]*\.(?:ya?ml|json|toml|ini|cfg|env|py|sh)\b")
_MOST_FILE_BYTES = 256 << 10  # a larger file is data

_remembered: dict[re.Pattern[str], tuple[str, str]] = {}  # a pattern for each secret, with its name and value


def is_secret(name: str, value: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+(?![a-z])", name)]
    if not words or not value or value == HIDDEN or words[0] in _SWITCHES or words[-1] in _ABOUT:
        return False
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    owned = (word.removesuffix("s") for owner, word in itertools.pairwise(words) if owner in _OWNERS)
    if {"key", "token"} & set(owned) or any(word.endswith(_ALWAYS) for word in words[:-1]):
        secret = not _PLAIN.fullmatch(value)
    elif last.endswith(_ALWAYS) or last.removesuffix("s").endswith(_ALWAYS):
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
    for position, (word, following) in enumerate(zip(words, [*words[1:], "--"])):
        name, equals, value = word.partition("=")
        pairs = [(found["name"], found["value"]) for found in _NAMED_INSIDE.finditer(word)]  # in JSON, a header, a URL
        if equals and re.fullmatch(r"[\w.+-]+", name):
            pairs += [(name, part) for part in (value, *value.split(","))]
        elif re.fullmatch(r"-[\w.-]+", word) and not following.startswith("--"):
            several = itertools.takewhile(lambda each: not each.startswith("-"), words[position + 2 :])
            listed = [*following.split(","), *several] if word.endswith(("keys", "tokens", "secrets")) else []
            pairs += [(word, value) for value in (following, *listed)]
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
        if _is_telling(value) and is_secret(name, value):
            _add(name, value)


def remember_program(sources: Iterable[str], words: Sequence[str], folders: Sequence[str | Path]) -> None:
    """The secrets in a program's source, and in the scripts and configs that the source or these arguments name."""
    texts = [("source.py", text) for text in sources]
    unread, seen = [" ".join(words), *(text for _, text in texts)], set()
    for text in unread:
        names = (name for word in text.split() if "." in word for name in _FILE.findall(word[:300]))
        for folder, name in itertools.product(folders, names):
            with contextlib.suppress(OSError, RuntimeError):
                path = Path(folder, Path(name).expanduser()).resolve()
                if path not in seen and path.is_file() and path.stat().st_size <= _MOST_FILE_BYTES:
                    seen.add(path)
                    texts.append((name, path.read_text(errors="replace")))
                    unread.append(texts[-1][1])
    for name, text in texts:
        unquoted = () if name.endswith(".py") else _UNQUOTED.finditer(text)
        for found in (*_ASSIGNED.finditer(text), *unquoted):
            if _is_telling(found["value"]) and _is_assigned_secret(found["name"], found["value"]):
                _add(found["name"], found["value"])


def _is_telling(value: str) -> bool:
    """A value such as `postgres` would hide that word everywhere."""
    return len(value) >= (16 if value.isalpha() else 8)


@functools.lru_cache(maxsize=4096)
def _is_assigned_secret(name: str, value: str) -> bool:
    """In code, a `key` or a `signature` is mostly something else, so only a name that leaves no doubt counts."""
    if not _HINT.search(name) or value == HIDDEN or re.fullmatch(r"\$?\{.*\}|[A-Z]+(?:_[A-Z]+)+", value):
        return False  # the last two say where the secret comes from
    if is_secret(name, "some-value"):
        return is_secret(name, value) and (_is_telling(value) or "token" not in name.lower())
    may_be_one = _is_telling(value) and re.search(r"\d", value) and not re.search(r"[/.]", value)
    is_plain_key = name.lower() == "key" or name.lower().endswith(tuple(_ABOUT))
    return bool(may_be_one) and not is_plain_key and scanner.is_keyword(name, value)


def _add(name: str, value: str) -> None:
    # As it is, and as a shell, Python and JSON quote it.
    forms = {value, value.replace("'", "'\"'\"'"), repr(value)[1:-1], json.dumps(value)[1:-1]}
    spelled = "|".join(map(re.escape, sorted(forms, key=lambda form: (-len(form), form))))
    if _RANDOM.fullmatch(value) and len(value) > 20:  # a message may have cut it short
        spelled = rf"{re.escape(value[:20])}[\w+/=-]{{0,{len(value) - 20}}}"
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
    if _HINT.search(text):
        text = _ASSIGNED.sub(_hide_assigned, text)
    return _LONG_WORD.sub(_hide_key, _ISSUED.sub(HIDDEN, text))


def _hide_assigned(found: re.Match[str]) -> str:
    name, value = found["name"], found["value"]
    if not _is_assigned_secret(name, value):
        return found[0]
    if _is_telling(value):
        _add(name, value)
    return found.string[found.start() : found.start("value")] + HIDDEN + found[0][-1]


def _hide_key(found: re.Match[str]) -> str:
    word = found[0]
    if re.fullmatch(r"[0-9a-fA-F]+", word):  # only what stands before it tells a hash from a key
        before = found.string[max(0, found.start() - 20) : found.start()]
        if not before or _SAYS_HASH.search(before):
            return word
    return HIDDEN if scanner.is_key(word) else word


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
