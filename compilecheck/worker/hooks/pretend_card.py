"""Makes torch and Triton believe in a card that is not there."""

import types
from collections.abc import Callable
from typing import Any

import torch

from compilecheck.protocol.devices import Card
from compilecheck.targets import cuda
from compilecheck.worker.patches import Patches


def install(patches: Patches, card: Card) -> None:
    """Must run before Dynamo is imported: it binds these functions by name."""
    properties = types.SimpleNamespace(**{"gcnArchName": "", "max_threads_per_block": 1024, **card})
    answers: dict[str, Callable[..., Any]] = {
        "get_device_properties": lambda device=None: properties,
        "is_bf16_supported": lambda including_emulation=True: including_emulation or properties.major >= 8,
        "current_device": lambda: 0,
        "device_count": lambda: 1,
        "is_available": lambda: False,  # or torch would go on to start a driver
    }
    for name, answer in answers.items():
        patches.set(torch.cuda, name, answer)
    _pretend_to_triton(patches, properties.major * 10 + properties.minor)

    from torch._inductor.runtime import triton_helpers

    patches.set(triton_helpers, "set_driver_to_gpu", lambda: None)


def _pretend_to_triton(patches: Patches, capability: int) -> None:
    import triton
    from torch.utils import _triton
    from triton.backends.compiler import GPUTarget

    class Driver:
        """Names the target. It can neither load nor launch a kernel."""

        def get_current_target(self) -> Any:
            return GPUTarget("cuda", capability, 32)

        def get_current_device(self) -> int:
            return 0

        def get_current_stream(self, device: Any = None) -> int:
            return 0

        def get_active_torch_device(self) -> Any:
            return torch.device(cuda.STAND_IN)

        def get_benchmarker(self) -> Any:
            return None

    patches.set(_triton, "has_triton", lambda *args, **kwargs: True)
    triton.runtime.driver.set_active(Driver())
    patches.callback(triton.runtime.driver.set_active, None)
