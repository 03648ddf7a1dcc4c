"""Takes the kernels that Inductor generated for a GPU profile through Triton's compiler."""

import ast
from collections.abc import Iterable
from typing import Any
from unittest import mock

from compilecheck.protocol.events import BuildingKernel
from compilecheck.worker import channel


def kernels_of(lowering: Any, code: str) -> dict[str, tuple[str, str]]:
    """By the wrapper's name for each kernel: its name in its own source, and that source."""
    # Newer releases keep a table of kernels; older ones quote them in the wrapper.
    kernels = dict(getattr(lowering.wrapper_code, "kernel_sources", {}))
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(function, [own, source])):
                if ast.unparse(function) == "async_compile.triton":
                    kernels[name] = ast.literal_eval(own), ast.literal_eval(source)
    return kernels


class Cubins:
    def __init__(self) -> None:
        self._unbuilt: list[tuple[str, str, bool]] = []  # name, source, and whether it is a backward kernel

    def add(self, kernels: Iterable[tuple[str, str]], backward: bool) -> None:
        self._unbuilt += ((name, source, backward) for name, source in kernels)

    def build(self) -> None:
        from torch._inductor.codecache import PyCodeCache

        while self._unbuilt:
            name, source, backward = self._unbuilt.pop(0)
            channel.send(BuildingKernel("backward" if backward else "forward"))
            tuner = getattr(PyCodeCache.load(source), name)
            with _assembling_once():
                tuner.precompile(warm_cache_only=True)
            tuner._make_launchers()  # fails as on the card, if each config needs more of it than there is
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
