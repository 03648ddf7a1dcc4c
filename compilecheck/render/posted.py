"""The answer to "is this bug report still true?"."""

from collections.abc import Iterator

from compilecheck.render import phrases, verdict
from compilecheck.render.document import Block, Code, Labelled, Text
from compilecheck.report.model import Issue, Report

_STYLES = {"reproduces": "failure0", "fails differently": "failure1", "does not reproduce": "pass"}
_MOST_POSTED = 3


def answer(report: Report, brief: bool) -> Iterator[Block]:
    if not (issue := report.issue):
        return
    place = next((each for each in report.environments if each.id == issue.environment), None)
    where = f" on torch {place.public_torch} ({place.place})" if place else ""
    lines = [issue.outcome + where, *_fixes(report), *_details(report, issue)]
    style = _STYLES.get(issue.outcome, "inconclusive")
    if brief:
        yield Labelled("Issue", lines, style)
        return
    yield Text(f"Issue: {lines[0]}", f"heading {style}")
    yield from map(Text, lines[1:])
    yield from (Code(each.source, "python", each.target) for each in issue.programs)


def _fixes(report: Report) -> Iterator[str]:
    """Only the last change of each program says how it stands today."""
    for change in {each.target: each for each in report.transitions}.values():
        if change.change == "fixed":
            when = f"between {change.before} and {change.after}" if change.untested else f"in {change.after}"
            yield f"{change.target} was fixed {when}"


def _details(report: Report, issue: Issue) -> Iterator[str]:
    if len(issue.programs) > 1:
        yield from (f"{each.target}: {each.outcome}" for each in issue.programs)
    if added := list(dict.fromkeys(line for each in issue.programs for line in each.added)):
        yield f"added: {'; '.join(added)}"
    if machine := ", ".join(filter(None, [issue.torch and f"torch {issue.torch}", issue.gpu])):
        yield f"reported on {machine}"
    for failure in issue.posted[:_MOST_POSTED]:
        stage = "" if failure.stage in ("outside_compiler", "runtime") else f" (in {phrases.stage(failure.stage)})"
        yield f"posted: {verdict.clipped(phrases.headline(failure))}{stage}"
        if all(each.known != failure.known for each in report.failures):  # or that one says it
            yield from verdict.known_as(failure)
    if issue.outcome != "cannot tell" and not issue.posted:
        yield "It has no traceback to compare with, so check that its words fit."
