"""Finds the operator behind a result whose values are right, but not its strides, its memory or its history."""

from collections.abc import Callable
from dataclasses import replace

from compilecheck.worker.compare import tensor_traits
from compilecheck.worker.compare.call_evidence import CallEvidence
from compilecheck.worker.compare.replay import Call
from compilecheck.worker.locate import pieces, ranks
from compilecheck.worker.locate.alone import BEFORE_INDUCTOR, Compiled, PieceTester, Symptom
from compilecheck.worker.locate.findings import Group
from compilecheck.worker.locate.pieces import Subgraph
from compilecheck.worker.locate.runs import GraphRun


def _differs_in(nature: str) -> Symptom:
    def symptom(piece: Subgraph, compile: Callable[[], Compiled], backward: bool) -> str | None:
        call = Call(piece.module.forward, None, tuple(piece.inputs), {})
        evidence = CallEvidence(call, {})
        findings = tensor_traits.of_call(call.replay(compile(), None), evidence)
        # A part may well copy where eager gives a view. That is allowed, and so is not what the whole was failed for.
        counted = (each.discrepancy.nature for each in findings if nature == "strides" or not each.intended)
        return nature if nature in counted else None

    return symptom


def narrow(run: GraphRun, nature: str, deadline: float) -> Group | None:
    """For a graph of Dynamo's. Inductor's graphs have lost the program's own writes and views."""
    if run.graph.backend is None or run.inputs is None or ranks.talks(run.graph):
        return None
    tester = PieceTester(run, pieces.evaluate(run), _differs_in(nature), deadline, dynamic=pieces.is_dynamic(run.graph))
    nodes = pieces.operations(run.graph.nodes)
    for stage in (*BEFORE_INDUCTOR, None):
        if (staged := replace(tester, backend=stage)).fails(nodes):
            return Group(staged, staged.smallest(nodes), nature, stage=stage, is_promised=nature != "strides")
    return None
