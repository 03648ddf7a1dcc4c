"""Adds up what the processes of an attempt compiled and compared."""

from compilecheck.protocol import events
from compilecheck.protocol.attempt import Attempt
from compilecheck.report.model import Coverage
from compilecheck.verdicts import tracing


def coverage_of(attempt: Attempt) -> Coverage:
    tallies = attempt.all(events.Tally)
    return Coverage(
        calls=sum(each.calls for each in tallies),
        compared=sum(each.compared for each in tallies),
        gradients=sum(each.gradients for each in tallies),
        graphs=sum(each.graphs for each in tallies),
        graph_breaks=len(tracing.graph_breaks(attempt.processes)),
        recompiles=tracing.count_recompiles(attempt),
        processes=sum(each.calls > 0 for each in tallies),
        uncompared=list(dict.fromkeys(each.reason for each in attempt.all(events.NotCompared))),
    )
