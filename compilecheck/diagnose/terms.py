"""Finds what a size of the reproducer is called in the user's own program."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.session import Session
from compilecheck.report.searches import Boundary
from compilecheck.running.request import Request
from compilecheck.search.answers import Answer
from compilecheck.targets.command import Command
from compilecheck.verdicts.answers import answer_of

_MOST_CANDIDATES = 3
Resized = Callable[[int], Request]


def trace(session: Session, found: Finding, sizes: Mapping[str, int], edges: list[Boundary]) -> None:
    """A variable or an argument is the size if it has the size's value, and the program has the same edge in it.

    `sizes` are those of the reproducer before it shrank.
    """
    session.progress.step("tracing the sizes to the program")
    for name, value in sizes.items():
        own = [each for each in edges if each.param == name and each.signature == found.signature]
        if not own:
            continue
        edge = min(own, key=lambda each: abs(each.failing - value))
        for term, resized in list(_with_value(found.request, value))[:_MOST_CANDIDATES]:
            requests = (resized(size).varied(f"{term}={size}").unlisted() for size in (edge.passing, edge.failing))
            answers = [answer_of(each.trial, found.failure) for each in session.oracle.ask_all(requests)]
            if answers == [Answer.PASS, Answer.SAME]:
                for each in own:
                    each.in_program = term
                break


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
