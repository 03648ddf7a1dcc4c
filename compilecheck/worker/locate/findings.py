"""A group of nodes that was seen to fail, and how it is described."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from compilecheck.protocol.locating import Culprit, Drift
from compilecheck.worker.locate import origins, pieces
from compilecheck.worker.locate.alone import PieceTester
from compilecheck.worker.locate.runs import GraphRun


@dataclass
class Group:
    tester: PieceTester
    nodes: list[Any]
    symptom: str
    kernel: str | None = None
    stage: str | None = None
    suspects: list[Any] = field(default_factory=list)
    proved: bool = True  # it was seen to fail when it was compiled by itself
    in_place: bool = False  # it was tried by itself, and did not
    named: list[Any] | None = None  # the nodes that go wrong, if the others only make that plain to the rules
    is_promised: bool = True  # torch promises what they get wrong, as it does not for strides
    launched: list[Any] = field(default_factory=list)  # the nodes of the kernel that was running when it failed

    def culprit(self) -> Culprit:
        nodes = self.named or self.nodes
        # Arithmetic and views beside a reduction, say, are there to be fused with it, and others would do as well.
        own = [node for node in nodes if node in self.suspects] or nodes  # any others are only their neighbours
        working = [node for node in own if not pieces.is_view(node)] or own
        essential = [node for node in working if not pieces.is_pointwise(node)] or working
        inputs = map(pieces.example, essential[-1].all_input_nodes)
        origin_of = self.tester.run.scope.origin
        origin = origins.shared(list(map(origin_of, essential)), self.is_narrowed)
        lines = dict.fromkeys(origin_of(node).line for node in nodes if self.is_narrowed)
        return Culprit(
            [pieces.operator_of(node) for node in nodes],
            [pieces.operator_of(node) for node in essential],
            origin,
            self.symptom,
            self.proved and len(self.nodes) == 1,
            next((str(each.dtype) for each in inputs if hasattr(each, "dtype")), ""),
            sorted(map(pieces.operator_of, self.suspects or self.launched)),
            self.kernel,
            self.stage,
            self.in_place,
            self.is_promised and self.tester.backend_is_torchs and all(map(pieces.is_torchs, self.nodes)),
            [line for line in lines if line and line != origin.line],
        )

    @property
    def is_narrowed(self) -> bool:
        """Or else it is all that one kernel computes, of which most may be innocent."""
        return self.proved or self.named is not None


def recognised(known: Sequence[Culprit], run: GraphRun, suspects: list[Any]) -> Culprit | None:
    """The culprit that was found before among the same operators, and on one of their lines."""
    among, places = sorted(map(pieces.operator_of, suspects)), set(map(run.scope.origin, suspects))
    return next((each for each in known if list(each.among) == among and each.origin in places), None)


@dataclass
class FoundSoFar:
    """What a search has come to, which is kept if it is cut short."""

    group: Group | None = None
    known: Culprit | None = None  # one that needs no search, such as one found before that goes wrong again
    call: int | None = None
    note: str | None = None
    layers: list[Drift] = field(default_factory=list)
