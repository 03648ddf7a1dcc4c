"""Runs a program that names CUDA on CPU tensors, and keeps track of which are meant to be on the CPU."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from compilecheck.targets import cuda
from compilecheck.worker.devices import rewriting
from compilecheck.worker.patches import Patches

_TAG = "_compilecheck_on_cpu"


class Placement(TorchFunctionMode):
    """Sends devices that only appear at run time to the CPU, and tags deliberate CPU tensors.

    Once the program has asked for CUDA, a tensor counts as CUDA unless it is known not to be.
    """

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[bool] | None = None  # during a call: whether each tensor that it made is on the CPU

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        kwargs = dict(kwargs or {})
        if name == "cuda":
            func, name, args, kwargs = torch.Tensor.to, "to", (args[0], cuda.STAND_IN), {}
        if "device" in kwargs:
            kwargs["device"] = _off_gpu(kwargs["device"])
        if name in ("to", "_parse_to", "device"):
            args = tuple(map(_off_gpu, args))
        result = func(*args, **kwargs)
        if not isinstance(result, torch.Tensor | tuple | list) or name == "__get__":
            return result
        inputs = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        devices = [kwargs.get("device"), *(args[1:2] if name == "to" else ())]
        device = next((each for each in devices if isinstance(each, str | torch.device)), None)
        if name == "cpu" or not cuda.Requests.made:
            on_cpu = True
        elif device is not None:
            on_cpu = isinstance(device, str) and device is not cuda.STAND_IN
        else:
            on_cpu = all(map(is_on_cpu, inputs)) and (bool(inputs) or not _default_is_cuda())
        if inputs and result is inputs[0] and name in ("to", "cpu") and on_cpu != is_on_cpu(result):
            result = result.clone()  # a move between devices is a copy
            if self.seen is not None and on_cpu and result.dim():
                self.seen.add(False)
        for tensor in pytree.tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                with contextlib.suppress(RuntimeError):
                    setattr(tensor.untyped_storage(), _TAG, on_cpu)
                # CPU scalars mix freely with CUDA tensors, and checkpointing makes an empty one for itself.
                if self.seen is not None and (not on_cpu or (tensor.dim() and 0 not in tensor.shape)):
                    self.seen.add(on_cpu)
        return result


def _off_gpu(value: Any) -> Any:
    names_gpu = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    cuda.Requests.made |= names_gpu or value is cuda.STAND_IN
    return cuda.STAND_IN if names_gpu else value


def _default_is_cuda() -> bool:
    return getattr(sys.modules.get("torch.utils._device"), "CURRENT_DEVICE", None) is not None


def is_on_cpu(tensor: torch.Tensor) -> bool:
    try:
        return getattr(tensor.untyped_storage(), _TAG, False)
    except RuntimeError:  # a wrapper without storage
        return False


def install(patches: Patches) -> Placement:
    rewriting.of_imports()
    patches.callback(sys.meta_path.remove, rewriting.Finder)
    placement = Placement()
    placement.__enter__()
    patches.callback(_remove, placement)
    patches.set(cuda.Requests, "made", False)
    return placement


def inherit(copy: Any, original: Any) -> None:
    """Give a copied storage its original's place."""
    setattr(copy, _TAG, getattr(original, _TAG, False))


def is_active() -> bool:
    return any(isinstance(mode, Placement) for mode in torch.overrides._get_current_function_mode_stack())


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
