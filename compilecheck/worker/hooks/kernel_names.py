"""Reports the name of each kernel that Inductor generates."""

from typing import Any

from compilecheck.protocol.probes import KernelDefined
from compilecheck.worker import channel
from compilecheck.worker.patches import Patches


def install(patches: Patches) -> None:
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen

    def note(_wrapper: Any, kernel_name: str, *_: Any, **__: Any) -> None:
        channel.send(KernelDefined(kernel_name))

    patches.before(PythonWrapperCodegen, "define_kernel", note)
    if hasattr(PythonWrapperCodegen, "emit_triton_kernel_definition"):
        patches.before(PythonWrapperCodegen, "emit_triton_kernel_definition", note)
