"""A driver for Triton. It tells the card's limits, so that Triton itself refuses to load what the card would."""

import types
from collections.abc import Callable
from typing import Any

import torch

from compilecheck.worker.patches import Patches

_REGISTERS = 32  # of one thread. With more, Inductor would compile further configs for us to ignore
Launch = Callable[[Any, Any, dict[str, Any], dict[str, Any]], None]  # a kernel, its grid, values and types


class Driver:
    def __init__(self, launch: Launch) -> None:
        self._card, self._launch = torch.cuda.get_device_properties(0), launch
        self.utils = types.SimpleNamespace(
            get_device_properties=self._properties,
            load_binary=lambda *_: (0, 0, _REGISTERS, 0, self._card.max_threads_per_block),
            unload_module=lambda module: None,
        )

    def _properties(self, index: int) -> dict[str, Any]:
        return {
            "max_shared_mem": self._card.shared_memory_per_block_optin,
            "max_num_regs": self._card.regs_per_multiprocessor,
            "multiprocessor_count": self._card.multi_processor_count,
            "warpSize": self._card.warp_size,
            "sm_clock_rate": self._card.clock_rate,
            "mem_clock_rate": self._card.memory_clock_rate,
            "mem_bus_width": self._card.memory_bus_width,
        }

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        def launcher(x: int, y: int, z: int, *rest: Any) -> None:
            arguments = rest[6:]  # after the stream, the function, two kinds of metadata and two hooks
            self._launch(source.fn, (x, y, z), dict(zip(source.fn.arg_names, arguments)), source.signature)

        return launcher

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", self._card.major * 10 + self._card.minor, self._card.warp_size)

    def get_current_device(self) -> int:
        return torch.cuda.current_device()

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return torch.device("cuda", self.get_current_device())

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Any:
        import triton.testing

        return triton.testing.do_bench


def install(patches: Patches, launch: Launch) -> None:
    import triton

    triton.runtime.driver.set_active(Driver(launch))
    patches.callback(triton.runtime.driver.set_active, None)
    # The real function asks the driver. Inductor needs its answer, in MHz, to decide whether padding is worth trying.
    patches.set(torch._utils_internal, "max_clock_rate", _megahertz)

    from torch._inductor.runtime import triton_helpers

    patches.set(triton_helpers, "set_driver_to_gpu", lambda: None)


def _megahertz(device: int = 0) -> float:
    return torch.cuda.get_device_properties(device).clock_rate / 1000
