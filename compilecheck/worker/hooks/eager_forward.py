"""Runs each forward graph of a training step as it is, so that Inductor compiles only the backward graph."""

from typing import Any

from compilecheck.worker.patches import Patches


def install(patches: Patches) -> None:
    from functorch.compile import make_boxed_func
    from torch._inductor import compile_fx

    compile_forward = compile_fx.compile_fx_forward

    def as_it_is(graph: Any, *args: Any, **options: Any) -> Any:
        if options.get("is_inference"):
            return compile_forward(graph, *args, **options)
        return make_boxed_func(graph.forward)

    patches.set(compile_fx, "compile_fx_forward", as_it_is)
