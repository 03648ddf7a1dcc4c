"""Gives the command that will build a C++ kernel as soon as Inductor has written that kernel."""

import ast
import contextlib
from collections.abc import Callable
from typing import Any

from compilecheck.worker.patches import Patches

_CALL = "async_compile.cpp_pybinding"


def install(patches: Patches, listen: Callable[[str], None]) -> None:
    from torch._inductor.codecache import CppPythonBindingsCodeCache
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen

    def tell(work: Any) -> None:
        """Hands back no future, so Inductor still does the work when it loads the graph."""
        _lock, (builder,) = work.args
        listen(builder.get_command_line())

    def defined(_wrapper: Any, kernel_name: str, kernel_body: str, *_: Any, **__: Any) -> None:
        if kernel_body.startswith(_CALL):
            with contextlib.suppress(Exception):  # a real error comes again when the graph is loaded
                arguments = ast.literal_eval(kernel_body.removeprefix(_CALL))
                CppPythonBindingsCodeCache.load_pybinding_async(*arguments, submit_fn=tell)

    patches.before(PythonWrapperCodegen, "define_kernel", defined)
