"""Reports the size of each graph that Inductor lowers."""

from compilecheck.protocol.events import Lowered
from compilecheck.worker import channel
from compilecheck.worker.patches import Patches


def install(patches: Patches) -> None:
    from torch._inductor.graph import GraphLowering

    patches.before(GraphLowering, "run", lambda lowering, *_: channel.send(Lowered(len(lowering.graph.nodes))))
