"""Lays out what the searches found: sizes, scope, stage, workarounds, versions, the reproducer."""

import re
from collections.abc import Iterator

from compilecheck.render import phrases
from compilecheck.render.document import Block, Code, Table, Text, facts
from compilecheck.render.transitions import transitions
from compilecheck.report.model import Report
from compilecheck.report.searches import Boundary, EdgeRange, Growth, Rule, Search, Workaround

REAL_VALUES = (
    "The script holds real values of your tensors, because made-up ones did not show the failure. "
    "Their lines are marked. Read them before you share it."
)


def findings(report: Report, brief: bool = False) -> Iterator[Block]:
    """What the searches found."""
    summary = brief and report.action == "triage"  # one screen; issue.md has the rest
    if summary:
        yield from _workarounds(report.workarounds, summary)
    for search in report.searches:
        yield from _search(report, search, summary)
    for growth in report.growth:
        yield from _growth(growth)
    if report.scope:
        yield Text("Scope", "heading")
        if _other_parameters_matter(report) and (sentence := scope_sentence(report)):
            yield Text(sentence, "answer")
        idle = [f"{each.param} ({', '.join(map(str, each.failing))})" for each in report.scope if each.matters is False]
        unknown = [each.param for each in report.scope if each.matters is None]
        matter = [(each.param, each.text) for each in report.scope if each.matters and (each.passing or not summary)]
        yield facts(*matter, ("still fails", ", ".join(idle)), ("can't tell", ", ".join(unknown)))
    yield from _ablation(report, summary)
    if not summary:
        yield from _workarounds(report.workarounds, summary)
    yield from transitions(report, brief)
    if reduction := report.reduction:
        yield Text("Reproducer" if reduction.verified else "Smaller script, not seen to fail alone", "heading")
        size = [
            phrases.count(reduction.lines, "line"),
            reduction.operators and phrases.count(reduction.operators, "operator"),
        ]
        yield facts(
            (reduction.path or "size", ", ".join(each for each in size if each)),
            ("checked", reduction.verified),
            ("stopped", reduction.stopped if reduction.stopped in ("budget", "interrupted") else None),
        )
        if reduction.real_values:
            yield Text(REAL_VALUES, "warning")


def _workarounds(workarounds: list[Workaround], summary: bool) -> Iterator[Block]:
    if workarounds:
        yield Text("Workarounds", "heading")
    for number, workaround in enumerate(workarounds):
        yield Text(f"{number + 1}. {workaround.title}: {_evidence(workaround)}")
        if not (summary and number):
            yield Code(workaround.code, "python")
    if summary and workarounds[1:]:
        yield Text("The report has the lines of each.", "dim")


def _evidence(workaround: Workaround) -> str:
    said = "seen to pass" if workaround.values_compared else "seen to compile"
    said += {True: " on the program", False: " on a recording only", None: ""}[workaround.on_program]
    if workaround.on_bad_cache:
        said += ", with a cache that holds the bug"
    if cost := workaround.cost:
        before = f"{cost.over_compiled:.1f} times as long as before, and " if cost.over_compiled else ""
        said += f". A call then takes about {before}{cost.over_eager:.2g} times as long as in eager mode"
    return f"{said}."


def _other_parameters_matter(report: Report) -> bool:
    return any(each.matters for each in report.scope)


def _rules_in_scope(report: Report) -> list[Rule]:
    chased = report.failures[0].id if report.failures else None
    return [rule for rule in report.rules if rule.signature == chased and not rule.text.startswith("every")]


def scope_sentence(report: Report) -> str:
    parts = [_in_own_terms(report, rule) for rule in _rules_in_scope(report)]
    parts += [
        f"{each.param}={'|'.join(map(str, each.failing))}" for each in report.scope if each.matters and each.failing
    ]
    return f"Fails when {' and '.join(parts)}" if parts else ""


def _in_own_terms(report: Report, rule: Rule) -> str:
    terms = {each.param: each.in_program.lstrip("-") for each in report.searches if each.in_program}
    return re.sub(r"\w+", lambda word: terms.get(word[0], word[0]), rule.text)


def _search(report: Report, search: Search, summary: bool) -> Iterator[Block]:
    legend, name = phrases.Legend(report, search.target), search.param
    own = (search.target, name)
    several = len({trial.signature for trial in report.own_trials if trial.signature}) > 1
    rules = [each for each in report.rules if (each.target, each.param) == own]
    boundaries = [each for each in report.boundaries if (each.target, each.param) == own]
    ranges = [each for each in report.ranges if (each.target, each.param) == own]
    subject = f"{search.target}: " if report.action == "nightly" else ""
    term = search.in_program
    title = f"{subject}{name} in {search.low}:{search.high}"
    yield Text(f"{term}, which is the reproducer's {title}" if term else title, "heading")
    name = term.lstrip("-") if term else name
    details: list[tuple[str, str | None]] = []

    def edge(each: Boundary | EdgeRange) -> str:
        which = f" ({legend.letter(each.signature)})" if several else ""
        return f"{name}={each.passing} passes, {name}={each.failing} fails{which}"

    for boundary in boundaries:
        yield Text(edge(boundary), "answer")
        label = f"cause at {boundary.passing}/{boundary.failing}" if len(boundaries) > 1 else "cause"
        details += (fact for fact in _cause(boundary, label) if fact[0] == label or not summary)
    yield from (Text(f"{edge(each)}; no exact edge: {each.reason}", "warning") for each in ranges)
    said_by_scope = _rules_in_scope(report) if summary and boundaries and _other_parameters_matter(report) else []
    for rule in (each for each in rules if each not in said_by_scope):
        said = f"fails {'for' if rule.text.startswith('every') else 'when'} {_in_own_terms(report, rule)}"
        support = f"{phrases.count(rule.support, 'size')} tried, none against"
        if rule.untold:
            untold = [f"{first}..{last}" if first < last else str(first) for first, last in rule.untold]
            more = f" and {len(untold) - 3} more" if untold[3:] else ""
            support += f"; cannot tell at {', '.join(untold[:3])}{more}"
        opening = f"{legend.name(rule.signature)}:" if several else "It"
        yield Text(f"{opening} {said}  ({support})", "" if boundaries else "answer")
    labels = set(search.seen.values())
    if labels <= {"pass", "invalid"} and "pass" in labels:
        yield Text(f"No failure at the {phrases.count(len(search.seen), 'size')} tried.", "pass")
    elif not rules and labels & {failure.id for failure in report.failures if failure.kind != "timeout"}:
        yield Text("No rule is stated. This is what was seen:", "warning")
    if not (summary and rules):
        spans: dict[str, list[str]] = {}
        for label, span in phrases.runs(search.seen):
            shown = legend.label(label).text
            spans.setdefault(shown if several else shown.partition(" ")[0], []).append(span)
        details += [(label, ", ".join(parts)) for label, parts in spans.items()]
    yield facts(*details)


def _cause(boundary: Boundary, label: str) -> Iterator[tuple[str, str | None]]:
    if cause := boundary.cause:
        yield label, f"{cause.file.removeprefix('torch/')}:{cause.line}\n{cause.source}"
        compared = (
            f"{name} = {value}"
            if cause.passing_values.get(name) == value
            else f"{name} = {cause.passing_values.get(name)} / {value}"
            for name, value in cause.failing_values.items()
        )
        yield "values", f"{', '.join(compared)} (passing / failing)" if cause.failing_values else None
    sides = {"passing": boundary.passing_kernels, "failing": boundary.failing_kernels}
    # A compile that failed before its first kernel has none to compare.
    if boundary.failing_kernels and set(boundary.passing_kernels) != set(boundary.failing_kernels):
        common = set(boundary.passing_kernels) & set(boundary.failing_kernels)
        only = {
            side: [phrases.shortened(name) for name in names if name not in common] for side, names in sides.items()
        }
        yield ("kernels", "\n".join(f"{side} only: {', '.join(names[:4])}" for side, names in only.items() if names))


def _growth(growth: Growth) -> Iterator[Block]:
    name = growth.param
    yield Text(
        f"The compile blows up with {name}: it timed out at {growth.timed_out}. A timeout has no exact edge.", "answer"
    )
    points = growth.points[-6:]
    if points:
        rows = [[Text(str(size)), Text(f"{seconds:.1f}"), Text(str(nodes or ""))] for size, seconds, nodes in points]
        yield Table([name, "seconds", "graph nodes"], rows)
    yield facts(
        ("graph", f"about {growth.nodes_per_element:g} more nodes per element" if growth.nodes_per_element else None),
        ("time", f"grows like {name}^{growth.time_exponent:g}" if growth.time_exponent else None),
        (
            "spent in",
            ", ".join(
                f"{phrases.stage(stage)} {share:.0%}" for stage, share in growth.time_spent.items() if share >= 0.05
            ),
        ),
    )


def _ablation(report: Report, summary: bool) -> Iterator[Block]:
    ablation = report.ablation
    if not ablation.outcomes:
        return
    yield Text("Stage", "heading")
    graph = f", in the {ablation.direction} graph" if ablation.direction else ""
    culprit = f"; at fault: {ablation.culprit}" if ablation.culprit else ""
    yield Text(
        f"First failing backend: {ablation.first_failing_backend or 'none of the four'}{culprit}{graph}", "answer"
    )
    grouped: dict[str, list[str]] = {}
    for variation, outcome in ablation.outcomes.items():
        grouped.setdefault(outcome, []).append(variation)
    rows = [("your line", None if summary else phrases.line(ablation.user_line))]
    for outcome, variations in () if summary else grouped.items():
        label, _, detail = outcome.partition(": ")
        rows.append((label, ", ".join(variations) + (f" ({detail[:160]})" if detail else "")))
    for each in ablation.mutations:
        false = f"; it never stores through {', '.join(each.never_stored)}" if each.never_stored else ""
        rows.append((each.kernel, f"torch believes it mutates {', '.join(each.believed) or 'nothing'}{false}"))
    yield facts(*rows)
