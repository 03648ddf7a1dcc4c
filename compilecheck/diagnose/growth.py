"""A timeout has no exact edge, so report how the compile grows towards it."""

import math
import statistics

from compilecheck.report.searches import Growth
from compilecheck.running.request import Verdict


def measure(name: str, verdicts: dict[int, Verdict]) -> Growth:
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
