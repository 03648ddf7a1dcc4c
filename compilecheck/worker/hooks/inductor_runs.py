"""Tells when a graph that Inductor compiled runs, by whatever route it was compiled."""

from collections.abc import Callable

from compilecheck.worker.patches import Patches


def install(patches: Patches, observe: Callable[[], None]) -> None:
    from torch._inductor.output_code import CompiledFxGraph

    patches.before(CompiledFxGraph, "__call__", lambda *_, **__: observe())
