"""`bisect --dim`: at which sizes does it fail?"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from compilecheck.diagnose import cause, growth, probing
from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.probing import Prober
from compilecheck.diagnose.session import Session
from compilecheck.errors import UsageError
from compilecheck.report.result import Conclusion, Result
from compilecheck.report.searches import Boundary, EdgeRange, Growth, Rule, Scope, Search
from compilecheck.running.oracle import OutOfBudget
from compilecheck.running.request import Request, Verdict
from compilecheck.search import sizes
from compilecheck.search.sizes import Edge, Region
from compilecheck.targets.values import Dim

_MOST_EDGES = 4  # of one signature; each costs two fresh processes


@dataclass
class Sizes:
    searches: list[Search] = field(default_factory=list)
    boundaries: list[Boundary] = field(default_factory=list)
    ranges: list[EdgeRange] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)
    growth: list[Growth] = field(default_factory=list)
    scope: list[Scope] = field(default_factory=list)
    at_edges: list[Finding] = field(default_factory=list)
    as_given: Finding | None = None

    @property
    def finding(self) -> Finding | None:
        """The first failure found, at its edge if it has one."""
        return next(iter(self.at_edges), self.as_given)


def bisect(session: Session, base: Request, dim: Dim, explain: bool = True) -> Result[Sizes]:
    target = base.target
    names = [dim.name] if dim.name else target.main_sizes
    if not names:
        raise UsageError(f"{target.name} has no size to vary. {target.how_to_add_a_size}")
    ranges = {name: _range(base, name, dim.bounds) for name in names}
    # The confirming processes import on the cores that the parent's warm-up leaves free.
    probing.expect_fresh(session, base, min(2, session.runner.jobs - 1))
    found = Sizes()
    with session.step("the search over sizes", found) as result:
        if len(names) > 1 and (own := session.oracle.ask(base)).trial.status != "pass":
            if not own.failure:
                return result
            found.as_given = given = Finding(base, own.failure)
            if own.trial.kind != "timeout":
                names = those_that_matter(session, found, given, ranges)
            if not names:
                session.note("The failure does not depend on any size that was tried.")
        for name in names:
            search(session, result, base, name, ranges[name], explain)
    result.conclusion = _conclusion(result)
    return result


def _conclusion(result: Result[Sizes]) -> Conclusion:
    found = result.answer
    if found.boundaries or found.ranges or found.rules or found.growth or (found.finding and result.finished):
        return "found"
    labels = {label for each in found.searches for label in each.seen.values()}
    return "nothing" if result.finished and sizes.PASS in labels and labels <= {sizes.PASS, "invalid"} else "unknown"


def _range(base: Request, name: str, given: tuple[int, int] | None) -> tuple[int, int]:
    parameter = base.target.parameter(name)
    if type(parameter.default) is not int and not (parameter.default is None and base.target.own_process):
        raise UsageError(f"'{name}' is no size: its value is {parameter.default!r}. To try other values, use sweep.")
    if not (given or parameter.range):
        raise UsageError(f"'{name}' has no default range. Give one, such as --dim {name}=1:1024.")
    low, high = given or parameter.range or ()
    return low, high


def own_value(base: Request, name: str) -> int | None:
    value = base.params.get(name, base.target.params[name].default)
    return value if isinstance(value, int) else None


def _quick_looks(base: Request, name: str, bounds: Sequence[int]) -> list[dict[int, Request]]:
    own, (low, high) = own_value(base, name) or 0, bounds
    batches = [low, own - 1], [high, own + 1, 1 << own.bit_length(), own // 2]
    return [{n: probing.probe(base, name, n) for n in batch if low <= n <= high and n != own} for batch in batches]


def those_that_matter(
    session: Session, answer: Sizes, found: Finding, ranges: Mapping[str, Sequence[int]]
) -> list[str]:
    """A quick look, before a whole search is spent. A size that does not matter goes into the scope."""
    session.progress.step("looking for the sizes that matter")
    looks = {name: _quick_looks(found.request, name, bounds) for name, bounds in ranges.items()}
    labels: dict[str, dict[int, str]] = {name: {} for name in ranges}

    def matters(name: str) -> bool:
        return not set(labels[name].values()) <= {found.signature, "invalid", "inconclusive"}

    for batches in zip(*looks.values()):  # all sizes at once, since one may not keep the cores busy
        asked = {
            (name, n): each for name, batch in zip(looks, batches) if not matters(name) for n, each in batch.items()
        }
        for (name, n), verdict in zip(asked, session.oracle.ask_all(asked.values())):
            labels[name][n] = verdict.label
    answer.scope += [_without_effect(found, name, labels[name]) for name in ranges if not matters(name)]
    return list(filter(matters, ranges))


def _without_effect(found: Finding, name: str, labels: dict[int, str]) -> Scope:
    own = own_value(found.request, name) or 0
    failing = sorted([own, *(n for n, label in labels.items() if label == found.signature)])
    if not failing[1:]:
        return Scope(param=name, matters=None, text="no other value gave a verdict", failing=[*failing])
    text = f"fails at every value tried ({', '.join(map(str, failing))})"
    return Scope(param=name, matters=False, text=text, failing=[*failing])


def search(
    session: Session, result: Result[Sizes], base: Request, name: str, bounds: Sequence[int], explain: bool
) -> None:
    answer, (low, high) = result.answer, bounds
    session.progress.step(f"searching {name} in {low}:{high}")
    prober = Prober(session, base, name)
    width = min(session.runner.jobs, 16)
    most = session.settings.max_trials or sizes.MOST_TRIALS
    searched = prober.settled(
        lambda: sizes.search(prober, low, high, own=own_value(base, name), width=width, most=most, limits=prober.limits)
    )
    stopped = "budget" if searched.exhausted else "answered" if searched.regions else "no failure"
    seen = dict(sorted(searched.seen.items()))
    answer.searches.append(Search(target=base.target.name, param=name, low=low, high=high, stopped=stopped, seen=seen))
    result.out_of_budget |= searched.exhausted
    if wavering := [str(n) for n, label in seen.items() if label == "flaky"]:
        session.note(f"The verdict wavers from run to run at {name} = {', '.join(wavering)}; no rule counts those.")
    if "timeout" in seen.values():
        answer.growth.append(growth.measure(name, prober.verdicts))
    for region in searched.regions:
        failing = [edge.failing for edge in region.edges] or [
            n for n, label in searched.seen.items() if label == region.signature
        ]
        answer.at_edges.append(Finding(base.at(**{name: failing[0]}), prober.failure_of(region)))
        _confirm(result, prober, region, searched.seen, explain)


def _confirm(result: Result[Sizes], prober: Prober, region: Region, seen: dict[int, str], explain: bool) -> None:
    """Record the region, as far as fresh processes agree with it."""
    session, answer, name, oracle = prober.session, result.answer, prober.name, prober.session.oracle
    common: dict[str, Any] = {"target": prober.base.target.name, "param": name, "signature": region.signature}
    exact = [edge for edge in region.edges if edge.exact][:_MOST_EDGES]
    points = [n for edge in exact for n in (edge.failing, edge.passing)]
    if not points and region.shape:  # a rule without an edge is confirmed at one point of each kind
        points = [
            next(n for n in seen if seen[n] == label)
            for label in (region.signature, sizes.PASS)
            if label in seen.values()
        ]
    session.progress.step("confirming in fresh processes")
    boundaries = [Boundary(**common, passing=edge.passing, failing=edge.failing) for edge in exact]
    failure = prober.failure_of(region)
    explain = explain and failure.kind != "limit"  # the trial itself names the user's line, or the slow kernel

    def start_fresh(label: str) -> dict[int, Future[Verdict]]:
        own = (n for n in points if seen[n] == label)
        return {n: oracle.submit(probing.in_full(prober.request(n), prober.base.cubins)) for n in own}

    # A pass takes longest. The traces come next, so that what follows from them runs beside the last fresh trials.
    fresh = start_fresh(sizes.PASS)
    inquiries = [cause.Inquiry(session, prober.request, each, failure) for each in boundaries[: 2 * explain]]
    fresh |= start_fresh(region.signature)
    for inquiry in inquiries:
        inquiry.finish(seen)
    unconfirmed = {n for n, future in fresh.items() if isinstance(future.exception(), OutOfBudget)}
    result.out_of_budget |= bool(unconfirmed)
    wrong = {n for n, future in fresh.items() if n not in unconfirmed and future.result().label != seen[n]}
    for edge in region.edges[: 2 * _MOST_EDGES]:
        ends = {edge.passing, edge.failing}
        if edge in exact and not ends & (wrong | unconfirmed):
            answer.boundaries.append(boundaries[exact.index(edge)])
        else:
            reason = "a fresh process disagreed" if ends & wrong else _why_open(edge, seen)
            answer.ranges.append(EdgeRange(**common, passing=edge.passing, failing=edge.failing, reason=reason))
    if wrong:
        session.note(
            f"At {name} = {', '.join(map(str, sorted(wrong)))} a fresh process disagreed, so no rule is stated."
        )
    elif region.shape and all(
        edge.exact or region.shape.pattern.modulus != 1 or _all_invalid(edge, seen) for edge in region.edges
    ):
        answer.rules.append(Rule(**common, text=region.shape.text(name), support=region.support))


def _between(edge: Edge, seen: dict[int, str]) -> list[str]:
    low, high = sorted((edge.passing, edge.failing))
    return [label for n, label in seen.items() if low < n < high]


def _all_invalid(edge: Edge, seen: dict[int, str]) -> bool:
    return set(_between(edge, seen)) == {"invalid"}


def _why_open(edge: Edge, seen: dict[int, str]) -> str:
    if edge.exact:
        return "not confirmed in fresh processes"
    labels = _between(edge, seen)
    if _all_invalid(edge, seen):
        every = len(labels) + 1 == abs(edge.failing - edge.passing)
        return f"eager rejects {'every size' if every else 'the sizes tried'} between"
    return f"the sizes tried between were {' or '.join(sorted(set(labels)))}" if labels else "the search stopped first"
