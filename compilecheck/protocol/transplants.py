"""How a trial runs one torch build with parts of another, and tells which of torch's lines it executed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compilecheck.protocol.events import Event
from compilecheck.protocol.messages import Message
from compilecheck.protocol.probes import Probe

# An overlay is a folder. Its `torch/` holds files that take the place of the installed ones, and its manifest says
# where modules come from that the build lacks ("spare"), and which packages are taken from elsewhere ("packages").
OVERLAY_VARIABLE, MANIFEST = "COMPILECHECK_OVERLAY", "manifest.json"


@dataclass(frozen=True)
class Graft(Message):
    """A definition to add, replace or remove in a module that is imported already."""

    file: str  # inside torch
    owners: Sequence[str]  # the classes around it
    name: str
    text: str  # empty to remove it
    replaces: Sequence[int] = ()  # the first and last line of the installed function, if there is one


@dataclass(frozen=True)
class Transplant(Probe):
    """Run under this overlay. The grafts say the same for a fork, whose parent has imported the installed files."""

    overlay: str
    grafts: Sequence[Graft] = ()


@dataclass(frozen=True)
class NotGrafted(Event):
    """This one needs a new interpreter. The trial ends without a verdict."""

    position: int


@dataclass(frozen=True)
class TraceLines(Probe):
    """Note each line of torch that runs, and keep the graphs and the generated code."""


@dataclass(frozen=True)
class LinesRun(Event):
    keep = "all"
    lines: Mapping[str, Sequence[int]]  # for each file inside torch, those that no earlier event had
