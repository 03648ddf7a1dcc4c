"""A group of nodes that was seen to fail, and how it is described."""

from dataclasses import dataclass, field
from typing import Any

from compilecheck.protocol.locating import Culprit, Drift
from compilecheck.worker.locate import origins, pieces
from compilecheck.worker.locate.alone import Bench


@dataclass
class Group:
    bench: Bench
    nodes: list[Any]
    symptom: str
    kernel: str | None = None
    stage: str | None = None
    suspects: list[Any] = field(default_factory=list)
    proved: bool = True  # false for the nodes of a kernel after which nothing could be run

    def culprit(self) -> Culprit:
        # Arithmetic and views beside a reduction, say, are there to be fused with it, and others would do as well.
        working = [node for node in self.nodes if not pieces.is_view(node)] or self.nodes
        essential = [node for node in working if not pieces.is_pointwise(node)] or working
        inputs = map(pieces.example, essential[-1].all_input_nodes)
        return Culprit(
            [pieces.operator_of(node) for node in self.nodes],
            [pieces.operator_of(node) for node in essential],
            origins.shared([self.bench.run.scope.origin(node) for node in essential]),
            self.symptom,
            self.proved and len(self.nodes) == 1,
            next((str(each.dtype) for each in inputs if hasattr(each, "dtype")), ""),
            sorted(map(pieces.operator_of, self.suspects)),
            self.kernel,
            self.stage,
        )


@dataclass
class Progress:
    """What a search has come to, which is kept if it is cut short."""

    group: Group | None = None
    known: Culprit | None = None  # found before, and seen to go wrong again
    call: int | None = None
    note: str | None = None
    layers: list[Drift] = field(default_factory=list)
