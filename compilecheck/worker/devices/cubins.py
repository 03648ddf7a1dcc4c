"""Takes the kernels that Inductor generated for a GPU profile through Triton's compiler."""

import ast
from typing import Any
from unittest import mock

from compilecheck.protocol.events import BuildingKernel
from compilecheck.worker import channel


class Cubins:
    def __init__(self) -> None:
        self._unbuilt: list[tuple[str, str, bool]] = []  # name, source, and whether it is a backward kernel

    def add(self, lowering: Any, code: str) -> None:
        # Newer releases keep a table of kernels; older ones quote them in the wrapper.
        kernels = list(getattr(lowering.wrapper_code, "kernel_sources", {}).values())
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "async_compile.triton":
                kernels.append(tuple(ast.literal_eval(argument) for argument in node.args[:2]))
        self._unbuilt += ((name, source, lowering.is_backward) for name, source in kernels)

    def build(self) -> None:
        from torch._inductor.codecache import PyCodeCache

        while self._unbuilt:
            name, source, backward = self._unbuilt.pop(0)
            channel.send(BuildingKernel("backward" if backward else "forward"))
            with _assembling_once():
                getattr(PyCodeCache.load(source), name).precompile(warm_cache_only=True)
        channel.send(BuildingKernel(None))


def _assembling_once() -> Any:
    """Inductor forgives a failure of ptxas if any of a kernel's configs gets through, so one success settles it."""
    from triton.backends.nvidia.compiler import CUDABackend

    assemble = CUDABackend.make_cubin
    built: list[Any] = []

    def make_cubin(*args: Any, **kwargs: Any) -> Any:
        if not built:
            built.append(assemble(*args, **kwargs))
        return built[0]  # never loaded

    return mock.patch.object(CUDABackend, "make_cubin", make_cubin)
