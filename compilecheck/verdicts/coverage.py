"""Adds up what the processes of an attempt compiled and compared."""

from compilecheck.protocol import events
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.coverage import LEVELS, CodeCompared, CodeRan, ComparedAt, SkippedShapes
from compilecheck.report.model import Coverage
from compilecheck.verdicts import tracing


def coverage_of(attempt: Attempt) -> Coverage:
    tallies = attempt.all(events.Tally)
    uncompared = list(dict.fromkeys(each.reason for each in attempt.all(events.NotCompared)))
    if skipped := max((each.count for each in attempt.all(SkippedShapes)), default=0):
        shapes = "1 new shape" if skipped == 1 else f"{skipped:,} new shapes"
        uncompared.append(f"{shapes}, with remainders and magnitudes like those of shapes that were compared")
    own = list(filter(None, (process.last(events.CheckedKernels) for process in attempt.processes)))
    return Coverage(
        levels=[level for level in LEVELS if ComparedAt(level) in attempt.all(ComparedAt)],
        calls=sum(each.calls for each in tallies),
        compared=sum(each.compared for each in tallies),
        gradients=sum(each.gradients for each in tallies),
        graphs=sum(each.graphs for each in tallies),
        graph_breaks=len(tracing.graph_breaks(attempt.processes)),
        recompiles=tracing.count_recompiles(attempt),
        processes=sum(each.calls > 0 for each in tallies),
        kernels=max((each.built for each in own), default=0),
        accesses=sum(each.accesses for each in own),
        uncompared=uncompared,
    )


def gap(attempt: Attempt) -> str | None:
    """Why the comparisons do not add up to a pass, if they do not."""
    for process in attempt.processes:
        compared = {each.code for each in process.all(CodeCompared)}
        for ran in (each for each in process.all(CodeRan) if each.code not in compared):
            reasons = [each.reason for each in process.all(events.NotCompared)]
            own = [reason for reason in reasons if ran.function in reason] or reasons
            why = f" (not compared: {own[-1]})" if own else ""
            return f"compiled code of {ran.function} ran, and could not be compared at any level{why}"
    is_compared = attempt.last(ComparedAt) or any(each.compared for each in attempt.all(events.Tally))
    return None if is_compared else "no compiled call was compared with eager"
