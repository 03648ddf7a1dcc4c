"""Keeps Dynamo away from functions of ours that the program's compiled code may call."""

import types
from collections.abc import Callable
from typing import Any, cast

import torch


def never_compile(function: Callable[..., Any], what_it_calls: bool = True) -> None:
    # Dynamo's native part is there before Dynamo is imported, which takes seconds.
    frames, code = torch._C._dynamo.eval_frame, cast(types.FunctionType, function).__code__
    skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
    frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip if what_it_calls else default))
