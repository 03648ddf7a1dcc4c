"""Records what a size search found about one failure, as far as fresh processes agree with it."""

import itertools
from dataclasses import dataclass, field
from typing import Any

from compilecheck.diagnose import cause, probing
from compilecheck.diagnose.probing import SizeTrials
from compilecheck.report.searches import Boundary, EdgeRange, Rule
from compilecheck.search.answers import Answer
from compilecheck.search.sizes import Edge, Region
from compilecheck.verdicts.answers import answer_of

_MOST_EDGES = 4  # each costs two fresh processes
_MOST_EXPLAINED = 2


@dataclass
class Confirmed:
    boundaries: list[Boundary] = field(default_factory=list)
    ranges: list[EdgeRange] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)


def confirm(trials: SizeTrials, region: Region, explain: bool, into: Confirmed) -> bool:
    """False if the budget ran out first."""
    session, name, failure = trials.session, trials.name, trials.followed[region.signature]
    common: dict[str, Any] = {"target": trials.base.target.name, "param": name, "signature": region.signature}
    if region.shape:
        session.progress.found(f"the rule is: {region.shape.text(name)} (not yet confirmed)")
    session.progress.step("confirming in fresh processes")
    exact = [edge for edge in region.edges if edge.exact][:_MOST_EDGES]
    boundaries = {edge: Boundary(**common, passing=edge.passing, failing=edge.failing) for edge in exact}
    passing, failing = [edge.passing for edge in exact], [edge.failing for edge in exact]
    if region.shape and not exact:  # a rule without an edge is confirmed at one size of each kind
        passing, failing = region.sizes(Answer.PASS)[:1], region.sizes(Answer.SAME)[:1]
    fresh = {n: probing.in_full(trials.request(n), trials.base.cubins) for n in passing + failing}
    # For a limit, the trial itself names the user's line, or the slow kernel.
    explained = exact[:_MOST_EXPLAINED] if explain and failure.kind != "limit" else []

    # A pass takes longest. The traces come next, so that what follows from them runs beside the last fresh trials.
    session.oracle.start(fresh[n] for n in passing)
    inquiries = [cause.Inquiry(session, trials.request, boundaries[edge], failure) for edge in explained]
    session.oracle.start(fresh[n] for n in failing)
    for inquiry in inquiries:
        inquiry.finish(region)
    again = {n: answer_of(each.trial, failure) for n, each in session.oracle.ask_affordable(fresh).items()}
    disputed = {n for n, answer in again.items() if answer is not region.answers[n]}

    for edge in region.edges[: 2 * _MOST_EDGES]:
        ends = {edge.passing, edge.failing}
        if edge in boundaries and ends <= again.keys() - disputed:
            into.boundaries.append(boundaries[edge])
            session.progress.found(f"{probing.edge_text(name, edge.passing, edge.failing)} (confirmed)")
        else:
            reason = "a fresh process disagreed" if ends & disputed else _why_open(trials, edge)
            into.ranges.append(EdgeRange(**common, passing=edge.passing, failing=edge.failing, reason=reason))
    if disputed:
        sizes = ", ".join(map(str, sorted(disputed)))
        session.note(f"At {name} = {sizes} a fresh process disagreed, so no rule is stated.")
    elif region.shape:
        support = len(region.answers) - len(region.sizes(Answer.UNKNOWN))
        into.rules.append(Rule(**common, text=region.shape.text(name), support=support, untold=_untold(trials, region)))
    return len(again) == len(fresh)


def keep_unconfirmed(trials: SizeTrials, into: Confirmed) -> None:
    """After an interrupt, the report still holds each edge that the user was shown."""
    edges: list[Boundary | EdgeRange] = [*into.boundaries, *into.ranges]
    recorded = {each.signature for each in edges if each.param == trials.name}
    into.ranges += [
        EdgeRange(
            target=trials.base.target.name,
            param=trials.name,
            signature=signature,
            passing=edge.passing,
            failing=edge.failing,
            reason=_why_open(trials, edge),
        )
        for signature, edge in trials.first_edges.items()
        if signature not in recorded
    ]


def _untold(trials: SizeTrials, region: Region) -> list[tuple[int, int]]:
    sizes = (n for n in region.answers if not trials.rejects(n))
    runs = itertools.groupby(sizes, lambda n: region.answers[n] is Answer.UNKNOWN)
    untold = [list(run) for is_unknown, run in runs if is_unknown]
    return [(run[0], run[-1]) for run in untold]


def _why_open(trials: SizeTrials, edge: Edge) -> str:
    if edge.exact:
        return "not confirmed in fresh processes"
    low, high = sorted((edge.passing, edge.failing))
    between = [n for n in trials.verdicts if low < n < high]
    if not between:
        return "the search stopped first"
    if all(map(trials.rejects, between)):
        return f"eager rejects {'every size' if len(between) == high - low - 1 else 'the sizes tried'} between"
    labels = {"failing in another way" if each in trials.followed else each for each in map(trials.label, between)}
    return f"the sizes tried between were {' or '.join(sorted(labels))}"
