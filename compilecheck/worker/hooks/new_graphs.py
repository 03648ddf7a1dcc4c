"""Tells when Dynamo starts to compile a frame."""

import sys
import traceback
import types
from collections.abc import Callable

from compilecheck.worker.patches import Patches

_DYNAMO_ENTRY = ("/torch/_dynamo/eval_frame.py", "/torch/_dynamo/convert_frame.py")
_MODULE_ENTRY = ("_wrapped_call_impl", "_call_impl")  # with hooks, a further function stands between


def install(patches: Patches, observe: Callable[[], None]) -> None:
    from torch._dynamo.convert_frame import ConvertFrameAssert

    patches.before(ConvertFrameAssert, "__call__", lambda *_, **__: observe())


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
