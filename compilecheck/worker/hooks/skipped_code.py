"""Keeps Dynamo away from functions of ours that the program's compiled code may call."""

import types
from collections.abc import Callable
from typing import Any, cast

import torch


def never_compile(function: Callable[..., Any]) -> None:
    """Nor anything that it calls."""
    frames, code = torch._dynamo.eval_frame, cast(types.FunctionType, function).__code__
    frames.set_code_exec_strategy(code, frames.FrameExecStrategy(*[frames.FrameAction.SKIP] * 2))
