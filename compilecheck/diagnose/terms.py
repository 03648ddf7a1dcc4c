"""Finds what a size of the reproducer is called in the user's own program."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.proof import briefly
from compilecheck.diagnose.session import Session
from compilecheck.report.searches import Search
from compilecheck.running.request import Request
from compilecheck.search.answers import Answer
from compilecheck.targets.command import Command
from compilecheck.verdicts.answers import answer_of

_MOST_CANDIDATES = 3
Resized = Callable[[int], Request]


def trace(session: Session, found: Finding, sizes: Mapping[str, int], searches: list[Search]) -> None:
    """A variable or an argument is the size if it has the size's value, and passes and fails where the size does.

    `sizes` are those of the reproducer before it shrank.
    """
    session.progress.step("tracing the sizes to the program")
    by_value: dict[int, list[Search]] = {}
    for search in searches:
        if search.param in sizes and {"pass", found.signature} <= set(search.seen.values()):
            by_value.setdefault(sizes[search.param], []).append(search)
    for value, equal in by_value.items():
        terms = [_term(session, found, search, value) for search in equal]
        # A variable that may set two of these sizes at once follows the rule of neither.
        if None not in terms and len(set(terms)) == len(terms):
            for search, term in zip(equal, terms):
                search.in_program = term


def _term(session: Session, found: Finding, search: Search, value: int) -> str | None:
    passing = [size for size, label in search.seen.items() if label == "pass"]
    failing = [size for size, label in search.seen.items() if label == found.signature]
    # The closest pair says most, and one near the program's own size is likeliest to be valid there.
    pairs = itertools.product(passing, failing)
    pair = min((abs(good - bad), abs(bad - value), (good, bad)) for good, bad in pairs)[-1]
    for term, resized in list(_with_value(briefly(found), value))[:_MOST_CANDIDATES]:
        requests = (resized(size).varied(f"{term}={size}").unlisted() for size in pair)
        answers = [answer_of(each.trial, found.failure) for each in session.oracle.ask_all(requests)]
        if answers == [Answer.PASS, Answer.SAME]:
            return term
    return None


def _with_value(request: Request, value: int) -> Iterator[tuple[str, Resized]]:
    """Each argument and each variable that has this value, and how to run the program with another."""
    target = request.target
    words = target.words if isinstance(target, Command) else target.args
    for position, word in enumerate(words):
        name, equals, text = word.rpartition("=")
        before = words[position - 1] if position else ""

        def with_word(size: int, position: int = position, start: str = name + equals) -> Request:
            changed = (*words[:position], f"{start}{size}", *words[position + 1 :])
            other = replace(target, words=changed) if isinstance(target, Command) else replace(target, args=changed)
            return replace(request, target=other)

        if text == str(value) and (name or before.startswith("-")):
            yield name or before, with_word
    for name, parameter in target.params.items():

        def with_parameter(size: int, name: str = name) -> Request:
            return request.at(**{name: size})

        if type(own := request.params.get(name, parameter.default)) is int and own == value:
            yield name, with_parameter
