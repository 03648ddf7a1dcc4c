"""`bisect --dim`: at which sizes does it fail?"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from compilecheck.diagnose import confirming, probing
from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.session import Session
from compilecheck.errors import UsageError
from compilecheck.report.result import Conclusion, Result
from compilecheck.report.searches import Growth, Scope, Search
from compilecheck.running.request import Request, Verdict
from compilecheck.search import sizes
from compilecheck.search.answers import Answer
from compilecheck.targets.values import Dim
from compilecheck.verdicts.answers import answer_of

_DIVISIBLE = (420, 60, 12)  # a bug in the last, partial window or group goes away at one of its multiples


@dataclass
class Sizes(confirming.Confirmed):
    searches: list[Search] = field(default_factory=list)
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
    session.oracle.expect_fresh(base, warming_up=True)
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
    seen = {label for each in found.searches for label in each.seen.values()}
    return "nothing" if result.finished and seen - {"invalid"} == {"pass"} else "unknown"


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
    divisible = next((n for n in _DIVISIBLE if n <= high), own)
    batches = [low, own - 1], [high, own + 1, 1 << own.bit_length(), own // 2, divisible]
    return [{n: probing.probe(base, name, n) for n in batch if low <= n <= high and n != own} for batch in batches]


def those_that_matter(
    session: Session, answer: Sizes, found: Finding, ranges: Mapping[str, Sequence[int]]
) -> list[str]:
    """A quick look, before a whole search is spent. A size that does not matter goes into the scope."""
    session.progress.step("looking for the sizes that matter")
    looks = {name: _quick_looks(found.request, name, bounds) for name, bounds in ranges.items()}
    verdicts: dict[str, dict[int, Verdict]] = {name: {} for name in ranges}

    def may_matter(name: str) -> bool:
        """Another failure may hide this one, and is worth a search of its own."""
        own = verdicts[name].values()
        answers = [answer_of(each.trial, found.failure) for each in own]
        return Answer.PASS in answers or any(
            each.failure and answer is Answer.UNKNOWN for each, answer in zip(own, answers)
        )

    for batches in zip(*looks.values()):
        asked = {
            (name, n): each for name, batch in zip(looks, batches) if not may_matter(name) for n, each in batch.items()
        }
        for (name, n), verdict in zip(asked, session.oracle.ask_all(asked.values())):
            verdicts[name][n] = verdict
    answer.scope += [_without_effect(found, name, verdicts[name]) for name in ranges if not may_matter(name)]
    return list(filter(may_matter, ranges))


def _without_effect(found: Finding, name: str, verdicts: dict[int, Verdict]) -> Scope:
    own = own_value(found.request, name) or 0
    failing = sorted([own, *(n for n, each in verdicts.items() if answer_of(each.trial, found.failure) is Answer.SAME)])
    if not failing[1:]:
        return Scope(param=name, matters=None, text="no other value gave a verdict", failing=[*failing])
    text = f"fails at every value tried ({', '.join(map(str, failing))})"
    return Scope(param=name, matters=False, text=text, failing=[*failing])


def search(
    session: Session, result: Result[Sizes], base: Request, name: str, bounds: Sequence[int], explain: bool
) -> list[sizes.Region]:
    answer, (low, high) = result.answer, bounds
    session.progress.step(f"searching {name} in {low}:{high}")
    trials = probing.SizeTrials(session, base, name)
    record = Search(target=base.target.name, param=name, low=low, high=high, stopped="interrupted")
    answer.searches.append(record)
    try:
        searched = sizes.search(
            trials, low, high, own_value(base, name), session.settings.max_trials or sizes.MOST_TRIALS
        )
        record.stopped = "budget" if searched.exhausted else "answered" if searched.regions else "no failure"
        _conclude(result, trials, searched, explain)
    except KeyboardInterrupt:
        confirming.keep_unconfirmed(trials, answer)
        raise
    finally:
        record.seen = {n: trials.label(n) for n in sorted(trials.verdicts)}
    return searched.regions


def _conclude(result: Result[Sizes], trials: probing.SizeTrials, searched: sizes.Searched, explain: bool) -> None:
    answer, session, base, name = result.answer, trials.session, trials.base, trials.name
    result.out_of_budget |= searched.exhausted
    statuses = {n: trials.verdicts[n].trial.status for n in searched.tried}
    if wavering := [str(n) for n in statuses if statuses[n] == "flaky"]:
        session.note(f"The verdict wavers from run to run at {name} = {', '.join(wavering)}; no rule counts those.")
    if unrun := [n for n in statuses if statuses[n] == "pass" and not trials.passes(n)]:
        session.note(
            f"Some sizes, the smallest of them {name} = {unrun[0]}, were compiled but not run. They cannot show a "
            "wrong value, so they count as inconclusive."
        )
    if any(each.trial.kind == "timeout" for each in trials.verdicts.values()):
        answer.growth.append(_growth(name, trials.verdicts))
    for region in searched.regions:
        failing = [edge.failing for edge in region.edges] or region.sizes(Answer.SAME)
        own = own_value(base, name)
        size = own if own in failing and not region.edges else failing[0]
        answer.at_edges.append(Finding(base.at(**{name: size}), trials.followed[region.signature]))
        result.out_of_budget |= not confirming.confirm(trials, region, explain, answer)


def _growth(name: str, verdicts: dict[int, Verdict]) -> Growth:
    """A timeout has no exact edge, so this says how the compile grows towards it."""
    timed_out = min(n for n, verdict in verdicts.items() if verdict.trial.kind == "timeout")
    points = [
        (n, verdict.trial.seconds, verdict.trial.graph_nodes)
        for n, verdict in sorted(verdicts.items())
        if verdict.trial.status == "pass" and n < timed_out
    ]
    growth = Growth(param=name, points=points, timed_out=timed_out, time_spent=verdicts[timed_out].trial.time_spent)
    # The larger half: at tiny sizes, fixed costs and special cases hide the trend.
    upper = [(n, seconds, nodes) for n, seconds, nodes in points[len(points) // 2 :] if n > 0 and seconds and nodes]
    if len(upper) >= 2:
        sizes, times, counts = zip(*upper)
        growth.nodes_per_element = round(statistics.linear_regression(sizes, counts).slope, 1)
        logs = [[math.log(value) for value in values] for values in (sizes, times)]
        growth.time_exponent = round(statistics.linear_regression(*logs).slope, 1)
    return growth
