"""Hands every backward pass of the program to an observer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from compilecheck.worker.patches import Patches


def install(patches: Patches, observe: Callable[[Callable[[], Any], Sequence[Any]], Any]) -> None:
    """`observe` gets a function that runs the pass, and the tensors whose gradients it asks for, if not all."""
    run_backward = torch.autograd._engine_run_backward

    def observed(*args: Any, **kwargs: Any) -> Any:
        wanted = args[4] if len(args) > 4 else kwargs.get("inputs")
        return observe(lambda: run_backward(*args, **kwargs), wanted or ())

    patches.set(torch.autograd, "_engine_run_backward", observed)
