"""Counts and groups the graph breaks and recompiles of an attempt."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from compilecheck import stages
from compilecheck.protocol.attempt import Attempt, Process
from compilecheck.protocol.outcomes import UserLine
from compilecheck.protocol.tracing import GaveNoGraph, GraphBroke, HitRecompileLimit, Recompiled, Site
from compilecheck.report.performance import GraphBreak, Recompile
from compilecheck.report.record import Line

_MOST_VALUES = 12


def graph_breaks(processes: Sequence[Process]) -> list[GraphBreak]:
    """Dynamo meets a break again in each caller, after each recompile and on each rank. It is one all the same."""
    groups: dict[tuple[str, int, str], list[GraphBroke]] = {}
    for event in (each for process in processes for each in process.all(GraphBroke)):
        groups.setdefault((event.site.exact.path, event.site.exact.line, event.reason), []).append(event)
    return [
        GraphBreak(
            **_place(same[0].site),
            reason=same[0].reason,
            explanation=same[0].explanation,
            hints=list(same[0].hints),
            skipped=list(dict.fromkeys(each.skipped for each in same if each.skipped)),
        )
        for same in groups.values()
    ]


def recompiles(processes: Sequence[Process]) -> list[Recompile]:
    """One record for each function and each thing that its guards test, from the process that had most of them."""
    found: dict[tuple[UserLine, str], Recompile] = {}
    for process in processes:
        groups: dict[tuple[UserLine, str], list[Recompiled | HitRecompileLimit]] = {}
        for event in process.events:
            if isinstance(event, Recompiled | HitRecompileLimit):
                groups.setdefault((event.site.exact, event.guard.subject or event.guard.text), []).append(event)
        for key, same in groups.items():
            record = _recompile(same)
            found[key] = max(found.get(key, record), record, key=lambda each: (each.hit_limit, each.count))
    return sorted(found.values(), key=lambda each: (not each.hit_limit, -each.count))


def _recompile(same: list[Recompiled | HitRecompileLimit]) -> Recompile:
    done, guard = [each for each in same if isinstance(each, Recompiled)], same[-1].guard
    values = [value for value in (same[0].guard.before, *(each.guard.after for each in same)) if value is not None]
    outlook = done[-1].outlook if done else None
    if outlook == "dynamic" and len(same) > len(done):  # it failed again, so it was not dynamic enough
        outlook = None
    return Recompile(
        **_place(same[0].site),
        count=len(done),
        guard=guard.text,
        subject=guard.subject,
        values=values[:_MOST_VALUES],
        outlook=outlook,
        hit_limit=len(same) > len(done),
    )


def _place(site: Site) -> dict[str, Any]:
    in_library = site.exact != site.user
    return {
        "function": (site.user or site.exact).function,
        "user_line": Line.of(site.user),
        "library_function": site.exact.function if in_library else None,
        "library_line": Line.of(site.exact) if in_library else None,
    }


def count_breaks(attempt: Attempt) -> int:
    """A limit holds for each process, so these three counts are those of the worst one."""
    return max((len(graph_breaks([process])) for process in attempt.processes), default=0)


def count_recompiles(attempt: Attempt) -> int:
    return max((len(process.all(Recompiled)) for process in attempt.processes), default=0)


def compile_seconds(attempt: Attempt) -> float:
    return max(map(_compile_seconds_in, attempt.processes), default=0.0)


def _compile_seconds_in(process: Process) -> float:
    return sum(spent.seconds for spent in process.spent if spent.stage in stages.COMPILE_STAGES)


def where(site: Site) -> str:
    line = site.user or site.exact
    return f"{line.function} ({PurePath(line.path).name}:{line.line})"


def why_no_graph(attempt: Attempt) -> str:
    if broke := attempt.all(GraphBroke):
        first = next((each for each in broke if each.skipped), broke[0])
        return f"a graph break in {where(first.site)} left Dynamo no graph: {first.reason}"
    if left := attempt.all(GaveNoGraph):
        return f"{where(left[0].site)} {left[0].reason}"
    return "its calls gave Dynamo no graph, and ran in eager"


def why_it_fell_back(attempt: Attempt) -> str | None:
    if not (hits := attempt.all(HitRecompileLimit)):
        return None
    site, guard = hits[0].site, hits[0].guard
    return f"{where(site)} hit the recompile limit and fell back to eager; the guard that failed is {guard.text}"
