"""Lays out where between two torch builds a result changes, and the change in torch that makes the difference."""

from collections.abc import Iterator

from compilecheck.render import phrases
from compilecheck.render.document import Block, Code, Text, facts
from compilecheck.report.model import Report
from compilecheck.report.searches import Definition, Transition

_BRIEF_LINES = 40  # of one diff, in a terminal
_MOST_NAMED, _MOST_COMMITS = 3, 12
NO_BACKPORT = "This change makes the difference for this target. It need not be the defect, and it is no backport."


def transitions(report: Report, brief: bool) -> Iterator[Block]:
    legend = phrases.Legend(report)
    if report.transitions:
        yield Text("Versions", "heading")
    for change in report.transitions:
        sides = (legend.label(side or "pass").text for side in (change.signature_before, change.signature_after))
        subject = f"{change.target} " if report.action == "nightly" else ""
        when = f"after {change.before}, by {change.after}" if change.untested else f"in {change.after}"
        has_failure = change.signature_before or change.signature_after
        before = f"{change.before}: {', now '.join(sides)}" if has_failure else f"the build before is {change.before}"
        how = _by(change) or f"  ({before})"
        yield Text(f"{subject}{change.change} {when}{how}", "answer")
        if evidence := _evidence(change):
            yield Text(evidence)
        yield facts(
            ("no verdict", ", ".join(change.untested)),
            ("no change named", None if change.commit else change.unexplained),
            *_commits(change),
            ("commits", phrases.short_url(change.compare_url)),
        )
        if not (brief and report.action == "triage"):  # its draft has them
            yield from _diffs(change.definitions, brief)
    if not brief and any(change.definitions for change in report.transitions):
        yield Text(NO_BACKPORT, "dim")


def _by(change: Transition) -> str | None:
    if change.packages:
        return " by " + " and ".join(f"{each.name} {each.after}, which was {each.before}" for each in change.packages)
    if change.in_compiled_code:
        return " by a change in compiled code"
    names = [f"{each.name} ({each.file})" for each in change.definitions if not each.helper]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} more definitions"]
    return f" by a change to {' and '.join(names)}" if names else None


def _evidence(change: Transition) -> str | None:
    if change.in_compiled_code:
        return "one build's libraries do the same under the other's Python, headers and packages"
    if not change.held:
        return None
    older = {"broke": "passes", "fixed": "fails", "changed": "fails as before"}[change.change]
    newer = {"broke": "fails", "fixed": "passes", "changed": "fails in the new way"}[change.change]
    added, reverted = f"with it, {change.before} {newer}", f"without it, {change.after} {older}"
    reverted += "" if change.change == "changed" else " again"
    return {
        "both": f"{added}; {reverted}",
        "added": f"{added}. It holds only this way: taking it out of {change.after} was not seen to undo that",
        "reverted": f"{reverted}. It holds only this way: adding it to {change.before} was not seen to be enough",
    }[change.held]


def _commits(change: Transition) -> Iterator[tuple[str, str | None]]:
    if commit := change.commit:
        checked = {
            "both": f"confirmed by reverting it on {change.after}, and by adding it to {change.before}",
            "reverted": f"confirmed by reverting it on {change.after}",
            "added": f"confirmed by adding it to {change.before}, but not by reverting it",
            None: "the first commit with the difference; reverting it alone did not confirm that",
        }
        yield "commit", f"{commit.id[:12]} {commit.subject}\n{checked[commit.held]}"
    suspects = [f"{each.id[:12]} {each.subject}" for each in change.suspect_commits]
    if len(suspects) > _MOST_COMMITS:
        suspects[_MOST_COMMITS:] = [f"and {len(suspects) - _MOST_COMMITS} more"]
    yield "unconfirmed commits", "\n".join(suspects)
    yield "no commit named", None if commit else change.no_commit


def _diffs(definitions: list[Definition], brief: bool) -> Iterator[Block]:
    helpers = [each for each in definitions if each.helper]
    for each in definitions:
        lines = each.diff.splitlines()
        if brief and len(lines) > _BRIEF_LINES:
            lines[_BRIEF_LINES:] = [f"... and {len(lines) - _BRIEF_LINES} more lines, which the report has"]
        text = "\n".join([f"--- torch/{each.file}", f"+++ torch/{each.file}", *lines])
        yield Code(text, "diff", f"{each.name}, which it uses" if each.helper else None)
    if brief and helpers:
        yield facts(("it uses", ", ".join(each.name for each in helpers)))
