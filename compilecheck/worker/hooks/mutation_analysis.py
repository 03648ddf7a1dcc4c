"""Reports which arguments torch believes that each Triton kernel writes to."""

from typing import Any

from compilecheck.protocol.probes import KernelWrites
from compilecheck.worker import channel
from compilecheck.worker.hooks import kernel_stores
from compilecheck.worker.patches import Patches


def install(patches: Patches) -> None:
    from torch._higher_order_ops import triton_kernel_wrap as wrap

    name = "identify_accessed_tensors" if hasattr(wrap, "identify_accessed_tensors") else "identify_mutated_tensors"
    analyse = getattr(wrap, name)

    def recorded(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        found = analyse(kernel, *args, **kwargs)
        believed = found if isinstance(found, list) else [dep.name for dep in found.read_writes.writes]
        function = kernel_stores.unwrap(kernel)
        channel.send(KernelWrites(function.__name__, list(believed), kernel_stores.stored_arguments(function)))
        return found

    patches.set(wrap, name, recorded)
