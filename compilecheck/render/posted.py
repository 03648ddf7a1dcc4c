"""The answer to "is this bug report still true?"."""

from collections.abc import Iterator

from compilecheck.render import phrases
from compilecheck.render.document import Block, Code, Labelled, Text
from compilecheck.report.model import Issue, Report

_STYLES = {"reproduces": "failure0", "fails differently": "failure1", "does not reproduce": "pass"}
_MOST_POSTED = 3


def answer(report: Report, brief: bool) -> Iterator[Block]:
    if not (issue := report.issue):
        return
    place = next((each for each in report.environments if each.id == issue.environment), None)
    where = f" on torch {place.torch.partition('+')[0]} ({place.place})" if place else ""
    lines, style = [issue.outcome + where, *_details(issue)], _STYLES.get(issue.outcome, "inconclusive")
    if brief:
        yield Labelled("Issue", lines, style)
        return
    yield Text(f"Issue: {lines[0]}", f"heading {style}")
    yield from map(Text, lines[1:])
    yield from (Code(each.source, "python", each.target) for each in issue.programs)


def _details(issue: Issue) -> Iterator[str]:
    if len(issue.programs) > 1:
        yield from (f"{each.target} {each.outcome}".replace(" cannot", ": cannot") for each in issue.programs)
    if added := list(dict.fromkeys(line for each in issue.programs for line in each.added)):
        yield f"added: {'; '.join(added)}"
    if machine := ", ".join(filter(None, [issue.torch and f"torch {issue.torch}", issue.gpu])):
        yield f"reported on {machine}"
    for failure in issue.posted[:_MOST_POSTED]:
        stage = "" if failure.stage in ("outside_compiler", "runtime") else f" (in {phrases.stage(failure.stage)})"
        yield f"posted: {phrases.headline(failure)}{stage}"
        if (known := failure.known) and issue.outcome != "reproduces":  # where it does, the failure says this
            name = known.url.removeprefix("https://") if known.url else known.title
            yield f"known: {name}" + (f", seen on {known.affects}" if known.affects else "")
            yield from filter(None, [known.workaround])
    if issue.programs and not issue.posted:
        yield "It has no traceback to compare with, so check that its words fit."
