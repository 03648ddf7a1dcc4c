"""The formats that other programs read: CSV, JUnit XML and GitHub's annotations."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from compilecheck.exits import NO_VERDICT
from compilecheck.render import phrases
from compilecheck.render.document import inert, printable
from compilecheck.render.sections import INCOMPLETE
from compilecheck.report.model import Change, Failure, Report

_MOST_ANNOTATIONS = 9  # GitHub keeps ten for a step, and adds one itself for the exit code


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv(report: Report) -> str:
    import pandas

    if report.changes or not report.trials:
        records = report.changes or report.failures
        frame = pandas.DataFrame(
            [each.model_dump(exclude={"traceback", "known", "user_line", "logs"}) for each in records]
        )
    else:
        frame = report.to_frame()
    cells = [[_cell(value) for value in row] for row in frame.itertuples(index=False)]
    table = pandas.DataFrame(cells, columns=[_cell(name) for name in frame.columns], dtype=object)
    return inert(table.to_csv(index=False))


class _TestCase(NamedTuple):
    group: str
    name: str
    outcome: str | None = None  # the name of JUnit's element; a pass has none
    message: str = ""
    failure: Failure | None = None
    seconds: float = 0


def _cases_of_changes(report: Report) -> Iterator[_TestCase]:
    """Only what got worse may fail the job."""
    for change in report.changes:
        if change.change == "fixed":
            yield _TestCase("changes", change.subject)
        else:
            outcome = "failure" if change.worse else "skipped"
            yield _TestCase("changes", change.subject, outcome, change.change, report.failure_after(change))
    changed = {change.subject for change in report.changes}
    for subject, result in (report.baseline or {}).get("results", {}).items():
        if result == "pass" and subject not in changed:
            yield _TestCase("unchanged", subject)
    problem = "error" if report.exit_code == NO_VERDICT or not report.complete else None
    yield _TestCase("run", "everything gave a verdict", problem, " ".join(report.notes), seconds=report.seconds)


def _cases_of_trials(report: Report) -> Iterator[_TestCase]:
    places = {place.id: phrases.environment(place) for place in report.environments}
    outcomes = {"fail": "failure", "flaky": "failure", "invalid": "skipped", "inconclusive": "error"}
    for trial in report.trials:
        parts = [
            phrases.point(trial.params),
            trial.variation,
            "fresh" if trial.fresh else None,
            "compile-only" if trial.compile_only else None,
        ]
        name = f"{' '.join(filter(None, parts)) or 'as given'} [{places.get(trial.environment, '')}]"
        message, failure = trial.reason or trial.status, report.failure(trial.signature, trial.identity)
        yield _TestCase(trial.target, name, outcomes.get(trial.status), message, failure, trial.seconds)
    if not report.trials:
        for failure in report.failures:
            yield _TestCase("logs", failure.id, "failure", phrases.count(failure.count, "time"), failure)
    if not report.complete:
        yield _TestCase("run", "everything that was planned ran", "error", " ".join([INCOMPLETE, *report.notes]))


def junit(report: Report) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", name=f"compilecheck {printable(report.action)}", time=str(report.seconds)
    )
    seen: Counter[tuple[str, str]] = Counter()
    cases = _cases_of_changes(report) if report.action in ("nightly", "compare") else _cases_of_trials(report)
    for group, name, outcome, message, failure, seconds in cases:
        group, name = printable(group), printable(name)
        seen[group, name] += 1
        if seen[group, name] > 1:  # GitLab shows only one case of a name, even if another one failed
            name = f"{name} ({seen[group, name]})"
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=name, time=str(seconds))
        if outcome:
            message = f"{message}: {phrases.headline(failure)} ({phrases.where(failure)})" if failure else message
            ElementTree.SubElement(case, outcome, message=printable(message)).text = printable(
                failure.traceback if failure else ""
            )
    for attribute, path in (
        ("tests", "testcase"),
        ("failures", "*/failure"),
        ("errors", "*/error"),
        ("skipped", "*/skipped"),
    ):
        suite.set(attribute, str(len(suite.findall(path))))
    ElementTree.indent(root)
    return inert(ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n", markup=True)


def annotations(report: Report) -> list[str]:
    """Workflow commands. Escaping keeps each on one line, so no text can start a command of its own."""

    def data(text: str) -> str:
        return inert(printable(text.replace("\r", " "))).replace("%", "%25").replace("\n", "%0A")

    def value(text: str) -> str:
        return data(text).replace(":", "%3A").replace(",", "%2C")

    worse = _distinct_first(report)
    shown = worse if len(worse) <= _MOST_ANNOTATIONS else worse[: _MOST_ANNOTATIONS - 1]
    lines = []
    for change in shown:
        failure = report.failure_after(change)
        place = ""
        if failure and failure.user_line and not (file := os.path.relpath(failure.user_line.file)).startswith(".."):
            place = f"file={value(file)},line={failure.user_line.line},"
        detail = phrases.headline(failure) if failure else f"{change.before} is now {change.after}"
        lines.append(f"::error {place}title={value(f'{change.change}: {change.subject}')}::{data(detail)}")
    if left_out := len(worse) - len(shown):
        lines.append(f"::error title={left_out} more results got worse::The summary and the reports list them.")
    return lines


def _distinct_first(report: Report) -> list[Change]:
    """What got worse. One change for each failure comes before a second for any."""
    firsts: dict[str | None, Change] = {}
    others = []
    for change in (each for each in report.changes if each.worse):
        failure = report.failure_after(change)
        if firsts.setdefault(failure.bug if failure else change.after, change) is not change:
            others.append(change)
    return [*firsts.values(), *others]
