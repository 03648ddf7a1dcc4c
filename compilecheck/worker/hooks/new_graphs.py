"""Tells when Dynamo starts to compile a frame."""

import sys
import traceback
import types
from collections.abc import Callable
from functools import partial
from typing import Any

from compilecheck.worker.patches import Patches

_DYNAMO_ENTRY = ("/torch/_dynamo/eval_frame.py", "/torch/_dynamo/convert_frame.py")
_MODULE_ENTRY = ("_wrapped_call_impl", "_call_impl")  # with hooks, a further function stands between


def install(patches: Patches, around: Callable[[Callable[[], Any]], Any]) -> None:
    """`around` gets a function that compiles the frame."""
    from torch._dynamo.convert_frame import ConvertFrameAssert

    convert = ConvertFrameAssert.__call__
    patches.set(ConvertFrameAssert, "__call__", lambda *args, **kwargs: around(partial(convert, *args, **kwargs)))


def nothing_ran_since(caller: types.CodeType) -> bool:
    """Whether the frame being compiled is the first that `caller` reached, so that its call can start again."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if code is caller:
            return True
        ours = frame.f_globals.get("__name__", "").startswith("compilecheck.worker.")
        of_module = code.co_name in _MODULE_ENTRY and code.co_filename.endswith("/torch/nn/modules/module.py")
        if not (ours or of_module or code.co_filename.endswith(_DYNAMO_ENTRY)):
            return False
    return False
