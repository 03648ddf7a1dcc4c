"""Tells when torch cannot analyse a Triton kernel. It then takes all inputs for mutated, and only logs that."""

import functools
from collections.abc import Callable
from typing import Any

from compilecheck.protocol.events import UnanalysedKernel
from compilecheck.worker import channel
from compilecheck.worker.patches import Patches


def install(patches: Patches) -> None:
    from torch._higher_order_ops import triton_kernel_wrap as module

    analyse = "analyze_kernel_access" if hasattr(module, "analyze_kernel_access") else "analyze_kernel_mutations"
    for name in ("generate_ttir", "ttir_to_functions", analyse):
        patches.set(module, name, _Step(getattr(module, name)))


class _Step:
    """torch also uses the attributes of these functions, to reset what they remember."""

    def __init__(self, step: Callable[..., Any]) -> None:
        functools.update_wrapper(self, step, updated=())
        self._step = step

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._step(*args, **kwargs)
        except Exception:
            channel.send(UnanalysedKernel())
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self._step, name)
