"""What a sweep over variations found: one row for each distinct failure, however many trials there were."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator

from compilecheck.render import phrases
from compilecheck.render.document import Block, Code, Table, Text
from compilecheck.report.model import Failure, Report, Sighting, Trial

_MOST_NAMED = 3
_LONG_WORD = re.compile(r"(\S{27})\S{3,}")


def sightings(report: Report, trials: list[Trial]) -> Iterator[Block]:
    legend = phrases.Legend(report)
    groups: dict[str, list[tuple[Failure, Sighting]]] = {}
    for failure in report.failures:
        for sighting in report.sightings:
            if sighting.signature == failure.id and sighting.identity in (None, failure.identity):
                groups.setdefault(failure.bug, []).append((failure, sighting))
    if groups:
        yield Table(["", "in", "what", "trials"], [_row(legend, bug, group) for bug, group in groups.items()])
    yield Text(_counts(trials, len(groups)))
    if groups:
        yield Text("To diagnose one, and get a reproducer", "heading")
        commands = (f"{first.command}  # {legend.letter(bug)}" for bug, ((_, first), *_) in groups.items())
        yield Code("\n".join(commands), "sh")


def _row(legend: phrases.Legend, bug: str, group: list[tuple[Failure, Sighting]]) -> list[Text]:
    failure = group[0][0]
    subjects = list(dict.fromkeys(sighting.subject for _, sighting in group))
    named = subjects[:_MOST_NAMED]
    if len(subjects) > _MOST_NAMED:
        named.append(f"and {len(subjects) - _MOST_NAMED} more")
    # Where a value is wrong and by how much differs from trial to trial.
    what = failure.exception if failure.kind == "mismatch" else phrases.headline(failure)
    lines = [textwrap.shorten(what, 130, placeholder=" ...")]
    if failure.known:
        lines.append(f"Known: {failure.known.title}.")
    if tests := [sighting.expected_by for _, sighting in group if sighting.expected_by]:
        lines.append(f"torch's own {tests[0]} is skipped here, or expected to fail.")
    trials = sum({each.id: each.count for each, _ in group}.values())
    label = Text(legend.letter(bug), legend.style(bug))
    return [label, _cell(named), _cell(lines), Text(f"{trials:,}")]


def _cell(lines: list[str]) -> Text:
    """One long word would keep the whole table from fitting a terminal. The commands have the full names."""
    return Text(_LONG_WORD.sub(r"\1..", "\n".join(lines)))


def _counts(trials: list[Trial], distinct: int) -> str:
    counts: Counter[str] = Counter("fail" if trial.failed else trial.status for trial in trials)
    words = {"pass": "passed", "fail": "failed", "invalid": "set aside", "inconclusive": "inconclusive"}
    parts = ", ".join(f"{counts[status]:,} {word}" for status, word in words.items() if counts[status])
    operators = {trial.params["op"] for trial in trials if trial.params.keys() >= {"op", "sample"}}
    of = f" of {phrases.count(len(operators), 'operator')}" if operators else ""
    return f"{phrases.count(distinct, 'distinct failure')} in {phrases.count(len(trials), 'trial')}{of}: {parts}."
