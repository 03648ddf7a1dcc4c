"""Hands every backward pass of the program to an observer."""

from collections.abc import Callable
from typing import Any

import torch

from compilecheck.worker.patches import Patches


def install(patches: Patches, observe: Callable[[Callable[[], Any], bool], Any]) -> None:
    """`observe` gets a function that runs the pass, and whether the pass asks for some gradients only."""
    run_backward = torch.autograd._engine_run_backward

    def observed(*args: Any, **kwargs: Any) -> Any:
        partial = bool(kwargs.get("inputs") or args[4:5] and args[4])
        return observe(lambda: run_backward(*args, **kwargs), partial)

    patches.set(torch.autograd, "_engine_run_backward", observed)
