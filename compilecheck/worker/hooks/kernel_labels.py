"""Shows Inductor's C++ kernels to the profiler. torch's own switch for that would compile them differently."""

from collections.abc import Callable
from typing import Any

from torch._C._profiler import _RecordFunctionFast

from compilecheck.worker.patches import Patches


def install(patches: Patches) -> None:
    from torch._inductor.codecache import PyCodeCache

    for module in PyCodeCache.modules:
        for name, kernel in list(vars(module).items()):
            if name.startswith("cpp_") and callable(kernel):
                patches.set(module, name, _labelled(name, kernel))


def _labelled(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any) -> Any:
        with _RecordFunctionFast(name):
            return kernel(*args)

    return run
