"""Hands every backward pass of the program to an observer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C._dynamo.eval_frame import set_eval_frame

from compilecheck.worker.hooks.skipped_code import never_compile
from compilecheck.worker.patches import Patches


def install(patches: Patches, observe: Callable[[Callable[[], Any], Sequence[Any]], Any]) -> None:
    """`observe` gets a function that runs the pass, and the tensors whose gradients it asks for, if not all."""
    run_backward = torch.autograd._engine_run_backward

    def observed(*args: Any, **kwargs: Any) -> Any:
        wanted = args[4] if len(args) > 4 else kwargs.get("inputs")
        # Inside a compiled call Dynamo is still on. It must see the pass, and none of the observer's work around it.
        callback = set_eval_frame(None)

        def run() -> Any:
            set_eval_frame(callback)
            try:
                return run_backward(*args, **kwargs)
            finally:
                set_eval_frame(None)

        try:
            return observe(run, wanted or ())
        finally:
            set_eval_frame(callback)

    never_compile(observed, what_it_calls=False)
    patches.set(torch.autograd, "_engine_run_backward", observed)
