"""Reports what Inductor makes: the size of each graph that it lowers, and the name of each kernel."""

from typing import Any

from compilecheck.protocol.events import Lowered
from compilecheck.protocol.probes import KernelDefined
from compilecheck.worker import channel
from compilecheck.worker.patches import Patches


def report_graph_sizes(patches: Patches) -> None:
    from torch._inductor.graph import GraphLowering

    patches.before(GraphLowering, "run", lambda lowering, *_: channel.send(Lowered(len(lowering.graph.nodes))))


def report_kernel_names(patches: Patches) -> None:
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen

    def note(_wrapper: Any, kernel_name: str, *_: Any, **__: Any) -> None:
        channel.send(KernelDefined(kernel_name))

    patches.before(PythonWrapperCodegen, "define_kernel", note)
    if hasattr(PythonWrapperCodegen, "emit_triton_kernel_definition"):
        patches.before(PythonWrapperCodegen, "emit_triton_kernel_definition", note)
