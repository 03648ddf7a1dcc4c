"""Lays a report out as blocks: the answer first, then the failures, then what limits it."""

from collections import Counter
from collections.abc import Iterator

from compilecheck.model import Boundary, Failure, Growth, Report, Search
from compilecheck.render import words
from compilecheck.render.document import Block, Code, Table, Text, facts
from compilecheck.render.grid import grid

COMPILE_ONLY = "Compile-only: a GPU profile generates and compiles CUDA kernels, but runs none, so no values were compared."
_BRIEF_ROWS, _BRIEF_FAILURES = 40, 20


def sections(report: Report, brief: bool = False) -> list[Block]:
    """`brief` keeps to what fits a terminal."""
    blocks = [*_title(report), *_verdicts(report, brief), *findings(report, brief), *_changes(report, brief)]
    blocks += _checks(report)
    for failure in report.failures[: _BRIEF_FAILURES if brief else None]:
        blocks += _failure(report, failure)
    if brief and len(report.failures) > _BRIEF_FAILURES:
        blocks.append(
            Text(f"{len(report.failures) - _BRIEF_FAILURES:,} more failures are in the report.", "dim")
        )
    if report.reduction and report.action == "reduce":
        blocks.append(Code(report.reduction.source, "python"))
    blocks += limits(report)
    if report.next_command:
        blocks += [Text("Next", "heading"), Code(report.next_command, "sh")]
    return blocks


def _title(report: Report) -> Iterator[Block]:
    places = "; ".join(map(words.environment, report.environments)) if len(report.environments) <= 2 else ""
    title = " ".join(filter(None, [report.action, report.target]))
    yield Text(f"{title}: {places}" if places else title, "heading")
    if report.action == "classify" and report.exit_code:
        yield Text("No torch.compile failure was found.")


def _verdicts(report: Report, brief: bool) -> Iterator[Block]:
    own = [trial for trial in report.trials if trial.variation is None]
    legend = words.Legend(report)
    if report.action in ("check", "sweep") and len(own) == 1 or (len(own) == 1 and own[0].status == "pass"):
        trial = own[0]
        said = {"pass": "it compiles" if trial.compile_only else "compiled agrees with eager"}.get(
            trial.status, ""
        )
        cell = legend.cell(trial)
        yield Text(
            ": ".join(filter(None, [cell.text, said]))
            + (f"  ({words.point(trial.params)})" if trial.params else ""),
            cell.style,
        )
    elif own and (
        report.action in ("check", "sweep") or report.transitions or len(report.environments) > 1 or not brief
    ):
        targets = list(dict.fromkeys(trial.target for trial in own))
        for target in targets if report.action != "nightly" or not brief else []:
            if len(targets) > 1:
                yield Text(target, "heading")
            trials = [trial for trial in own if trial.target == target and not trial.fresh]
            if not any(search.target == target for search in report.searches) or report.action == "nightly":
                yield from grid(report, trials, _BRIEF_ROWS if brief else None)
        yield Text(
            ", ".join(f"{number:,} {status}" for status, number in Counter(t.status for t in own).items()),
            "dim",
        )


def findings(report: Report, brief: bool = False) -> Iterator[Block]:
    """What the searches found."""
    for search in report.searches:
        yield from _search(report, search, brief)
    for growth in report.growth:
        yield from _growth(growth)
    if report.scope:
        yield Text("Scope", "heading")
        if any(each.matters for each in report.scope) and (sentence := scope_sentence(report)):
            yield Text(sentence, "answer")
        idle = [
            f"{each.param} ({', '.join(map(str, each.failing))})"
            for each in report.scope
            if each.matters is False
        ]
        unknown = [each.param for each in report.scope if each.matters is None]
        matter = [(each.param, each.text) for each in report.scope if each.matters]
        yield facts(*matter, ("no effect", ", ".join(idle)), ("can't tell", ", ".join(unknown)))
    yield from _ablation(report)
    if report.workarounds:
        yield Text("Workarounds, each run and seen to pass", "heading")
    for number, workaround in enumerate(report.workarounds):
        yield Text(
            f"{number + 1}. {workaround.title}" + ("" if workaround.values_compared else " (compile-only)")
        )
        if not (brief and number):
            yield Code(workaround.code, "python")
    legend = words.Legend(report)
    if report.transitions:
        yield Text("Versions", "heading")
    for change in report.transitions:
        sides = (
            legend.label(side or "pass").text for side in (change.signature_before, change.signature_after)
        )
        subject = f"{change.target} " if report.action == "nightly" else ""
        when = f"after {change.before}, by {change.after}" if change.untested else f"in {change.after}"
        yield Text(f"{subject}{change.change} {when}  ({change.before}: {', now '.join(sides)})", "answer")
        yield facts(("no verdict", ", ".join(change.untested)), ("commits", change.compare_url))
    if reduction := report.reduction:
        yield Text("Reproducer", "heading")
        size = [
            words.count(reduction.lines, "line"),
            reduction.operators and words.count(reduction.operators, "operator"),
        ]
        yield facts(
            (reduction.path or "size", ", ".join(each for each in size if each)),
            ("checked", reduction.verified),
            ("stopped", reduction.stopped if reduction.stopped in ("budget", "interrupted") else None),
        )


def scope_sentence(report: Report) -> str:
    chased = report.failures[0].id if report.failures else None
    parts = [
        rule.text for rule in report.rules if rule.signature == chased and not rule.text.startswith("every")
    ]
    parts += [
        f"{each.param} is {' or '.join(map(str, each.failing))}"
        for each in report.scope
        if each.matters and each.failing
    ]
    return f"Fails when {' and '.join(parts)}" if parts else ""


def _search(report: Report, search: Search, brief: bool) -> Iterator[Block]:
    legend, name = words.Legend(report), search.param
    rules, boundaries, ranges = (
        [each for each in found if (each.target, each.param) == (search.target, name)]  # type: ignore[attr-defined]
        for found in (report.rules, report.boundaries, report.ranges)
    )
    subject = f"{search.target}: " if report.action == "nightly" else ""
    yield Text(f"{subject}{name} in {search.low}:{search.high}", "heading")
    details: list[tuple[str, str | None]] = []
    for boundary in boundaries:
        yield Text(
            f"{name}={boundary.passing} passes, {name}={boundary.failing} fails ({legend.letter(boundary.signature)})",
            "answer",
        )
        details += _cause(boundary)
    for each in ranges:
        yield Text(
            f"{name}={each.passing} passes, {name}={each.failing} fails ({legend.letter(each.signature)}); no exact edge: {each.reason}",
            "warning",
        )
    for rule in rules:
        said = f"fails for {rule.text}" if rule.text.startswith("every") else f"fails when {rule.text}"
        yield Text(
            f"{legend.letter(rule.signature)} {said}  ({words.count(rule.support, 'size')} tried, none against)",
            "" if boundaries else "answer",
        )
    labels = set(search.seen.values())
    if labels <= {"pass", "invalid"} and "pass" in labels:
        yield Text(f"No failure at the {words.count(len(search.seen), 'size')} tried.", "pass")
    elif not rules and labels & {failure.id for failure in report.failures if failure.kind != "timeout"}:
        yield Text("No rule is stated. This is what was seen:", "warning")
    if not (brief and rules and report.action == "triage"):
        spans: dict[str, list[str]] = {}
        for label, span in words.runs(search.seen):
            spans.setdefault(legend.label(label).text, []).append(span)
        details += [(label, ", ".join(parts)) for label, parts in spans.items()]
    yield facts(*details)


def _cause(boundary: Boundary) -> Iterator[tuple[str, str | None]]:
    if cause := boundary.cause:
        yield "cause", f"{cause.file.removeprefix('torch/')}:{cause.line}\n{cause.source}"
        compared = (
            f"{name} = {value}"
            if cause.passing_values.get(name) == value
            else f"{name} = {cause.passing_values.get(name)} / {value}"
            for name, value in cause.failing_values.items()
        )
        yield "values", f"{', '.join(compared)} (passing / failing)"
    sides = {"passing": boundary.passing_kernels, "failing": boundary.failing_kernels}
    if set(boundary.passing_kernels) != set(boundary.failing_kernels):
        common = set(boundary.passing_kernels) & set(boundary.failing_kernels)
        only = {
            side: [words.shortened(name) for name in names if name not in common]
            for side, names in sides.items()
        }
        yield (
            "kernels",
            "\n".join(f"{side} only: {', '.join(names[:4])}" for side, names in only.items() if names),
        )


def _growth(growth: Growth) -> Iterator[Block]:
    name = growth.param
    yield Text(
        f"The compile blows up with {name}: it timed out at {growth.timed_out}. A timeout has no exact edge.",
        "answer",
    )
    points = growth.points[-6:]
    if points:
        rows = [
            [Text(str(size)), Text(f"{seconds:.1f}"), Text(str(nodes or ""))]
            for size, seconds, nodes in points
        ]
        yield Table([name, "seconds", "graph nodes"], rows)
    yield facts(
        (
            "graph",
            f"about {growth.nodes_per_element:g} more nodes per element"
            if growth.nodes_per_element
            else None,
        ),
        ("time", f"grows like {name}^{growth.time_exponent:g}" if growth.time_exponent else None),
        (
            "spent in",
            ", ".join(
                f"{words.stage(stage)} {share:.0%}"
                for stage, share in growth.time_spent.items()
                if share >= 0.05
            ),
        ),
    )


def _ablation(report: Report) -> Iterator[Block]:
    ablation = report.ablation
    if not ablation.outcomes:
        return
    yield Text("Stage", "heading")
    graph = f", in the {ablation.direction} graph" if ablation.direction else ""
    culprit = f"; at fault: {ablation.culprit}" if ablation.culprit else ""
    yield Text(
        f"First failing backend: {ablation.first_failing_backend or 'none of the four'}{culprit}{graph}",
        "answer",
    )
    grouped: dict[str, list[str]] = {}
    for variation, outcome in ablation.outcomes.items():
        grouped.setdefault(outcome, []).append(variation)
    rows = [("your line", words.line(ablation.user_line))]
    for outcome, variations in grouped.items():
        label, _, detail = outcome.partition(": ")
        rows.append((label, ", ".join(variations) + (f" ({detail[:160]})" if detail else "")))
    for each in ablation.mutations:
        false = f"; it never stores through {', '.join(each.never_stored)}" if each.never_stored else ""
        rows.append(
            (each.kernel, f"torch believes it mutates {', '.join(each.believed) or 'nothing'}{false}")
        )
    yield facts(*rows)


def _changes(report: Report, brief: bool) -> Iterator[Block]:
    if report.action not in ("nightly", "compare"):
        return
    worse = sum(change.worse for change in report.changes)
    if report.exit_code == 3:
        yield Text("No verdict: not everything could be run.", "warning")
    else:
        yield Text(
            f"{words.count(worse, 'result')} got worse." if worse else "Nothing got worse.",
            "failure0" if worse else "pass",
        )
    legend = words.Legend(report)
    ordered = sorted(report.changes, key=lambda change: (not change.worse, change.change == "known"))
    rows = [
        [Text(change.change, "failure0" if change.worse else ""), Text(change.subject)]
        + [legend.label(side) if side else Text("") for side in (change.before, change.after)]
        for change in ordered[: _BRIEF_ROWS if brief else None]
    ]
    if rows:
        yield Table(["change", "what", "before", "now"], rows)
    if len(rows) < len(ordered):
        yield Text(f"{len(ordered) - len(rows):,} more are in the report.", "dim")


def _checks(report: Report) -> Iterator[Block]:
    styles = {"ok": "pass", "note": "warning", "problem": "failure0"}
    rows = [
        [
            Text(check.status, styles[check.status]),
            Text(check.name),
            Text(check.text + (f"\nFix: {check.fix}" if check.fix else "")),
        ]
        for check in report.checks
    ]
    if rows:
        yield Table([], rows)


def _failure(report: Report, failure: Failure) -> Iterator[Block]:
    legend, known = words.Legend(report), failure.known
    yield Text(
        f"{legend.letter(failure.id)}  {words.headline(failure)}", f"heading {legend.style(failure.id)}"
    )
    yield facts(
        ("stage", words.where(failure)),
        (
            "function" if failure.kind == "mismatch" else "raised in",
            failure.raised_in and failure.raised_in.removeprefix("torch/"),
        ),
        ("operator", failure.operator),
        ("your line", words.line(failure.user_line)),
        ("signature", f"{failure.id}, seen {words.count(failure.count, 'time')}"),
        ("in", "\n".join(failure.logs)),
        ("known as", known and "\n".join(filter(None, [known.title, known.url]))),
        ("affects", known and known.affects),
        ("workaround", known and known.workaround),
    )
    if failure.replay:
        yield Code(failure.replay, "sh", "Replay")
    if failure.traceback:
        yield Code(failure.traceback, "", "Traceback")


def limits(report: Report) -> Iterator[Block]:
    """What the reader must know before trusting the answer."""
    own = [trial for trial in report.trials if trial.variation is None]
    lines = []
    # Once a search has its failure, the sizes that it stepped around need no explaining.
    answered = report.action in ("bisect", "triage") and report.exit_code == 0
    for status in ("inconclusive",) if answered else ("invalid", "inconclusive"):
        reasons = Counter(trial.reason for trial in own if trial.status == status)
        lines += [
            f"{status} ({number}): {reason}" if len(own) > 1 else str(reason)
            for reason, number in reasons.most_common(3)
        ]
    lines += list(
        dict.fromkeys(warning for trial in own if trial.failed or not answered for warning in trial.warnings)
    )[:5]
    lines += report.notes
    if report.interrupted:
        lines.append("Interrupted. The finished trials are kept; add --resume to go on.")
    if resumed := sum(trial.resumed for trial in report.trials):
        lines.append(f"{words.count(resumed, 'trial')} came from the earlier run's log.")
    if any(trial.compile_only for trial in report.trials):
        lines.append(COMPILE_ONLY)
    if lines:
        yield Text("Notes", "heading")
    yield from (Text(line, "warning") for line in lines)
