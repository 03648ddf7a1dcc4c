"""Runs a program that names CUDA on the CPU, for the user who asks for that with `--device cpu`."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from compilecheck.targets import cuda
from compilecheck.worker.devices import rewriting
from compilecheck.worker.patches import Patches


class Placement(TorchFunctionMode):
    """Sends devices that only appear at run time to the CPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_compiling():  # by a route on which the mode cannot be set aside
            return func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        kwargs = dict(kwargs or {})
        if name == "cuda":
            func, name, args, kwargs = torch.Tensor.to, "to", (args[0], cuda.STAND_IN), {}
        if "device" in kwargs:
            kwargs["device"] = _off_gpu(kwargs["device"])
        if name in ("to", "_parse_to", "device"):
            args = tuple(map(_off_gpu, args))
        return func(*args, **kwargs)


def _off_gpu(value: Any) -> Any:
    names_gpu = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    cuda.Requests.made |= names_gpu or value is cuda.STAND_IN
    return cuda.STAND_IN if names_gpu else value


def install(patches: Patches) -> None:
    rewriting.of_imports()
    patches.callback(sys.meta_path.remove, rewriting.Finder)
    placement = Placement()
    placement.__enter__()
    patches.callback(_remove, placement)
    patches.set(cuda.Requests, "made", False)


def suspended() -> Any:
    """Dynamo would trace the mode, and so compile another program than the user's."""
    modes = torch.overrides._get_current_function_mode_stack()
    placement = next((mode for mode in modes if isinstance(mode, Placement)), None)
    return _without(placement) if placement else contextlib.nullcontext()


@contextlib.contextmanager
def _without(mode: Placement) -> Iterator[None]:
    before = _remove(mode)
    try:
        yield
    finally:
        set_modes(before)


def _remove(mode: Placement) -> list[Any]:
    """Take the mode out of the stack, wherever the program's own modes have left it. Returns the old stack."""
    before = torch.overrides._get_current_function_mode_stack()
    set_modes([each for each in before if each is not mode])
    return before


def set_modes(modes: list[Any]) -> None:
    for _ in torch.overrides._get_current_function_mode_stack():
        torch.overrides._pop_mode()
    for mode in modes:
        torch.overrides._push_mode(mode)
