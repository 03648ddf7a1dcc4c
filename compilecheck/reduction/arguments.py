"""Finds the arguments that a script needs to fail, and withholds the values of all others."""

import re
import shlex
from collections.abc import Callable, Sequence

from compilecheck import privacy
from compilecheck.search.shrink import FirstThatFails, shrink

_NAMED = re.compile(r"([\w.+~-]+=)(.+)", re.DOTALL)
_OPTION = re.compile(r"--[\w.-]*|-[A-Za-z_-]+")
_NAMES_CODE = re.compile(r"[\w./-]+\.(?:py|sh)|python[\d.]*|\{\w+\}")
# What the compiler and a report say themselves: a plain word, a dtype, a device or a number.
_COMMON = re.compile(r"[A-Za-z_-]+|(?:b?float|u?int|complex)\d+\w*|cuda:\d+|[\d.,e+-]+")
_LEAST_CHARS = 6


def _blank(word: str) -> str:
    if named := _NAMED.fullmatch(word):
        return named[1] + privacy.HIDDEN
    return word if _OPTION.fullmatch(word) else privacy.HIDDEN


def needed(args: Sequence[str], first_that_fails: FirstThatFails[str]) -> list[str] | None:
    """The fewest arguments with the fewest values. None if the script does not fail even with all of them."""
    if first_that_fails([[]]) is not None:
        return []
    if not args or first_that_fails([list(args)]) is None:
        return None
    groups: list[list[str]] = []  # an option goes or stays together with its values
    for word in args:
        if groups and groups[-1][0].startswith("-") and not (word.startswith("-") or _NAMED.fullmatch(word)):
            groups[-1].append(word)
        else:
            groups.append([word])

    def joined(chosen: list[list[str]]) -> list[str]:
        return [word for group in chosen for word in group]

    words = joined(shrink(groups, lambda choices: first_that_fails([joined(each) for each in choices])))

    def with_values(kept: list[int]) -> list[str]:
        return [word if number in kept else _blank(word) for number, word in enumerate(words)]

    values = [number for number, word in enumerate(words) if _blank(word) != word]
    return with_values(shrink(values, lambda choices: first_that_fails([with_values(each) for each in choices])))


def withholding(args: Sequence[str], is_command: bool, shared: str) -> Callable[[str], str]:
    """What takes the values of these arguments out of a text from which the secrets have gone already.

    They all go from a command line. Elsewhere a value goes if it cannot be mistaken for something else, and is not in
    `shared`, the code that shows the failure.
    """
    blanked = [
        word if _NAMES_CODE.fullmatch(word) or (is_command and before in (None, "-m")) else _blank(word)
        for before, word in zip([None, *args], args)
    ]
    start = "" if is_command else r"(?:(?<=-- )|(?<=\.py ))"
    line = re.compile(start + re.escape(privacy.hide(shlex.join(args))) + r"(?![\w.])")
    values = (named[2] if (named := _NAMED.fullmatch(word)) else word for word in args if word not in blanked)
    patterns = []
    for value in sorted(set(values), key=len, reverse=True):
        if len(value) >= _LEAST_CHARS and value not in shared:
            quoted = rf"(?<='){re.escape(value)}(?=')"
            alone = rf"(?<![\w.-]){re.escape(value)}(?![\w-]|\.\w)"
            patterns.append(re.compile(quoted if _COMMON.fullmatch(value) else alone))

    def withhold(text: str) -> str:
        if args:
            text = line.sub(lambda _: shlex.join(blanked), text)
        for pattern in patterns:
            text = pattern.sub(privacy.HIDDEN, text)
        return text

    return withhold
