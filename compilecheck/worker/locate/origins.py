"""Names the user's module and line that a node of a graph comes from."""

import functools
import gc
import linecache
import os
import re
import sys
import traceback
from collections.abc import Sequence
from dataclasses import replace
from types import FrameType
from typing import Any

import torch

from compilecheck.frames import Frame, frames_in, user_frame
from compilecheck.protocol.locating import Origin
from compilecheck.protocol.outcomes import UserLine

_PLUMBING = re.compile(r"/torch/_dynamo/eval_frame|/compilecheck/worker/(?!samples/)")
_WRAPPERS = re.compile(r"(^|\.)(_orig_mod|_export_root|_checkpoint_wrapped_module|_fsdp_wrapped_module)(?=\.|$)")


class Caller:
    """The Python around one graph of Dynamo. Blocks that share their compiled code differ only in this."""

    def __init__(self, call: int, names: dict[str, Any] | None = None) -> None:
        stack = list(traceback.walk_stack(sys._getframe()))
        self.call = call
        self._frames = [Frame(each.f_code.co_filename, line, each.f_code.co_name) for each, line in reversed(stack)]
        if names is None:
            caller = next((each for each, _ in stack if not _PLUMBING.search(each.f_code.co_filename)), stack[0][0])
            names = {"L": caller.f_locals, "G": caller.f_globals}
        kept = {name: value for name, value in names["L"].items() if not isinstance(value, torch.Tensor)}
        self._names = {"L": kept, "G": names["G"]}
        selves = [kept.get("self"), *(_self_of(frame) for frame, _ in stack)]
        self._owner = next((each for each in selves if isinstance(each, torch.nn.Module)), None)

    def origin(self, node: Any) -> Origin:
        traced = frames_in(trace_of(node))
        # A node that autograd or the compiler made up has neither. One of torch's own modules has no lines.
        if not (traced or path_of(node)):
            return Origin()
        frame = user_frame([*self._frames, *traced])
        line = frame and UserLine(*frame[:3], linecache.getline(frame.path, frame.line).strip())
        module = self._module(node)
        if module is None:
            return Origin(line=line)
        return Origin(_names_of_modules().get(id(module), ""), type(module).__name__, line)

    def _module(self, node: Any) -> Any:
        path = path_of(node)
        if path is None:
            return self._owner
        try:
            # Dynamo's own expression for it, such as L['self'].blocks.1.norm
            module = eval(re.sub(r"\.(\d\w*)", r"._modules['\1']", path), dict(self._names))
        except Exception:
            return None
        return module if isinstance(module, torch.nn.Module) else None


def trace_of(node: Any) -> str:
    return node.meta.get("stack_trace") or ""


def path_of(node: Any) -> str | None:
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    return list(modules.values())[-1][0] if modules else None


def on_the_lines_of(chosen: Sequence[Any], nodes: Sequence[Any]) -> list[Any]:
    """Those of `nodes` that the same lines of the same modules made. The two may be of different graphs."""

    def place(node: Any) -> tuple[object, ...]:
        return path_of(node), *frames_in(trace_of(node))[-1:]

    places = {place(node) for node in chosen if trace_of(node)}
    return [node for node in nodes if place(node) in places]


def shared(origins: Sequence[Origin], all_are_needed: bool) -> Origin:
    """One place for a group: the module that holds it all, and its last line unless that may be an innocent one."""
    known = [each for each in origins if each != Origin()]
    names = {each.module for each in known}
    if len(set(known)) <= 1:
        return known[-1] if known else Origin()
    line = known[-1].line if all_are_needed else None
    if len(names) == 1:
        return replace(known[-1], line=line)
    if None in names:
        return Origin(line=line)
    return Origin(".".join(os.path.commonprefix([str(name).split(".") for name in names])), line=line)


def _self_of(frame: FrameType) -> Any:
    is_method = frame.f_code.co_varnames[:1] == ("self",) and not _PLUMBING.search(frame.f_code.co_filename)
    owner = frame.f_locals.get("self") if is_method else None
    return owner._orig_mod if isinstance(owner, torch._dynamo.OptimizedModule) else owner


@functools.cache
def _names_of_modules() -> dict[int, str]:
    """Each module's name in the largest model that holds it. Only a search of the heap finds a block's parents."""
    modules = [each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module)]
    modules = [each for each in modules if "_modules" in vars(each) and not isinstance(each, torch.fx.GraphModule)]
    children = {id(child) for each in modules for child in each._modules.values()}
    models = [list(each.named_modules()) for each in modules if id(each) not in children]
    return {
        id(module): _WRAPPERS.sub("", name).lstrip(".") for model in sorted(models, key=len) for name, module in model
    }
