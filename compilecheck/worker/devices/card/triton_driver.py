"""A driver for Triton. It tells the card's limits, so that Triton itself refuses to load what the card would."""

import types
from collections.abc import Callable
from typing import Any

import torch

from compilecheck.protocol.devices import Card
from compilecheck.worker.patches import Patches

# A profile has no speeds. By compute capability: the clock in MHz and the memory's GB/s, of the usual card.
_SPEEDS = {0: (1590, 320), 80: (1410, 2039), 90: (1980, 3352), 100: (1965, 8000)}
_MOST_THREADS = 1024
_REGISTERS = 32  # of one thread. With more, Inductor would compile further configs for us to ignore
Launch = Callable[[Any, Any, dict[str, Any], dict[str, Any]], None]  # a kernel, its grid, values and types


class Driver:
    def __init__(self, card: Card, launch: Launch) -> None:
        self._card, self._launch = card, launch
        self._capability = int(card["major"]) * 10 + int(card["minor"])
        self.clock, self._bandwidth = _SPEEDS[max(each for each in _SPEEDS if each <= self._capability)]
        self.utils = types.SimpleNamespace(
            get_device_properties=self._properties,
            load_binary=lambda *_: (0, 0, _REGISTERS, 0, _MOST_THREADS),
            unload_module=lambda module: None,
        )

    def _properties(self, index: int) -> dict[str, Any]:
        return {
            "max_shared_mem": self._card["shared_memory_per_block_optin"],
            "max_num_regs": self._card["regs_per_multiprocessor"],
            "multiprocessor_count": self._card["multi_processor_count"],
            "warpSize": self._card["warp_size"],
            "sm_clock_rate": self.clock * 1000,
            "mem_clock_rate": self._bandwidth * 1000,
            "mem_bus_width": 4000,  # which with that rate gives the bandwidth
        }

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        def launcher(x: int, y: int, z: int, *rest: Any) -> None:
            arguments = rest[6:]  # after the stream, the function, two kinds of metadata and two hooks
            self._launch(source.fn, (x, y, z), dict(zip(source.fn.arg_names, arguments)), source.signature)

        return launcher

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", self._capability, 32)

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


def install(patches: Patches, card: Card, launch: Launch) -> None:
    import triton

    driver = Driver(card, launch)
    triton.runtime.driver.set_active(driver)
    patches.callback(triton.runtime.driver.set_active, None)
    # In kHz, Inductor's formula gives the card's true speed, and so finds padding worth trying only where it can win.
    patches.set(torch._utils_internal, "max_clock_rate", lambda *_: driver.clock * 1000)

    from torch._inductor.runtime import triton_helpers

    patches.set(triton_helpers, "set_driver_to_gpu", lambda: None)
