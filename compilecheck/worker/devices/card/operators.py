"""Has torch's CPU kernels compute what its CUDA kernels would, and stands in where the CPU has none."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from compilecheck.worker.devices.card import attention, cuda_only, packed_attention, recurrent, stand_ins
from compilecheck.worker.devices.card.backend import STAND_IN_KEY
from compilecheck.worker.devices.card.limits import lacks
from compilecheck.worker.hooks.skipped_code import never_compile
from compilecheck.worker.patches import Patches

_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_IS_CPU_BUILD = not torch.version.cuda  # which the card goes on to deny
_FOR_ANY_DEVICE = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_KEYS = {f"{layout}CUDA": f"{layout}CPU" for layout in ("", "NestedTensor", "Sparse", "SparseCsr")}
# They serve every device, but go on to its kernels without the dispatcher.
_COMPOSITES = ("copy_", "convolution", "_convolution", "convolution_backward")
# Torch's own CUDA kernels need no card for these, and their results stay on the CPU.
_ASK_ONLY = ("_fused_sdp_choice", "_nested_tensor_size", "_nested_tensor_strides", "_nested_tensor_storage_offsets")
# These surely refuse a CPU tensor among CUDA ones. Some others take one, such as an index or a list of lengths.
_ON_ONE_DEVICE = (
    "add sub mul div where eq ne lt le gt ge mm addmm bmm baddbmm cat convolution index_select gather scatter "
    "masked_fill nll_loss_forward mse_loss native_layer_norm native_batch_norm"
)


def install(patches: Patches, native: Any) -> None:
    aten, every = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    patches.callback(aten._destroy)
    patches.callback(every._destroy)
    _take_over(native, torch._C._dispatch_get_all_op_names())
    attention.register(aten)
    packed_attention.register(aten)
    # Torch calls these from the parts of a compiled function that run in eager mode, where Dynamo would trace them.
    for function in (_undisturbed, recurrent.layer, attention.run):
        never_compile(function)
    every.fallback(functools.partial(_undisturbed, _stand_in, native), STAND_IN_KEY)
    for name, kernel in (stand_ins.BY_NAME | recurrent.CELLS | cuda_only.OPERATORS).items():
        aten.impl(name, functools.partial(_undisturbed, kernel), STAND_IN_KEY)
    for name in recurrent.LAYERS:
        for key in ("AutogradCUDA", "CUDA"):
            aten.impl(name, functools.partial(recurrent.layer, name), key)
    _follow_extensions(patches, native)


def _take_over(native: Any, names: Iterable[str]) -> None:
    for full_name in names:
        name, _, overload = full_name.partition(".")
        short = name.removeprefix("aten::")
        for key in _KEYS:
            if (_exists(full_name, key) and short not in _ASK_ONLY) or (key == "CUDA" and short in _COMPOSITES):
                is_strict = short.removesuffix("_") in _ON_ONE_DEVICE.split()
                native.card_take_over(name.encode(), overload.encode(), key.encode(), is_strict)


def _exists(name: str, key: str) -> bool:
    """A CPU build does not tell what CUDA has, so there it has what the CPU has, and what no device has."""
    if _has_kernel(name, key) or not _IS_CPU_BUILD:
        return _has_kernel(name, key)
    is_for_no_device = name.startswith("aten::") and not any(_has_kernel(name, each) for each in _FOR_ANY_DEVICE)
    return _has_kernel(name, _KEYS[key]) or (key == "CUDA" and is_for_no_device)


def _follow_extensions(patches: Patches, native: Any) -> None:
    """A library such as torchvision brings a CPU kernel with each CUDA one."""
    load = type(torch.ops).load_library

    def load_library(ops: Any, path: Any) -> None:
        known = set(torch._C._dispatch_get_all_op_names())
        load(ops, path)
        _take_over(native, set(torch._C._dispatch_get_all_op_names()) - known)

    patches.set(type(torch.ops), "load_library", load_library)


def _undisturbed(kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with torch._C._DisableAutocast(), torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return kernel(*args, **kwargs)


def _stand_in(native: Any, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a call that the CPU has refused as not implemented."""
    from torch._decomp import decomposition_table

    refusal = native.card_refusal().decode()
    tensors = [each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    if _has_kernel(operator.name(), "CPU"):
        if any(each.dtype in stand_ins.WIDER for each in tensors):
            return stand_ins.widened(operator, *args, **kwargs)
        raise NotImplementedError(refusal)
    decomposition = decomposition_table.get(operator)
    result = decomposition(*args, **kwargs) if decomposition else NotImplemented
    if result is NotImplemented:
        lacks(f"the operator {operator}, which has no CPU kernel")
    return result
