"""Gives autocast on CPU tensors the rules that it has on CUDA, where far more operators run in float32."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from compilecheck.worker.patches import Patches

# The dispatcher tells which operators CUDA's autocast covers, but not how. All but these get float32.
_NARROW = (
    "_convolution _scaled_dot_product_flash_attention _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm addmm addmv "
    "addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d "
    "convolution einsum gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell "
    "rnn_tanh_cell scaled_dot_product_attention"
)
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"
_STANDS_FOR_CUDNN = "aten::mkldnn_rnn_layer"


def install(patches: Patches, library: Any, is_cuda: Callable[[str], bool]) -> None:
    """The rules change when the program first asks for autocast on a device that `is_cuda`."""
    initialise = torch.autocast.__init__
    change_rules = functools.cache(lambda: _change_rules(patches, library))

    @functools.wraps(initialise)
    def on_cpu(context: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        if is_cuda(device_type):
            change_rules()
            device_type = "cpu"
        initialise(context, device_type, *args, **kwargs)

    patches.set(torch.autocast, "__init__", on_cpu)


def _change_rules(patches: Patches, library: Any) -> None:
    covers = torch._C._dispatch_has_kernel_for_dispatch_key
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is overridden
        for name in torch._C._dispatch_get_all_op_names():
            if not name.startswith("aten::") or name == _STANDS_FOR_CUDNN:
                continue
            if covers(name, "AutocastCUDA"):
                library.impl(name, functools.partial(_cast_and_run, name.removeprefix("aten::")), "AutocastCPU")
            elif covers(name, "AutocastCPU"):
                library.impl(name, torch.library.fallthrough_kernel, "AutocastCPU")
    patches.callback(torch.set_autocast_dtype, "cpu", torch.get_autocast_dtype("cpu"))
    torch.set_autocast_dtype("cpu", torch.get_autocast_dtype("cuda"))


def _is_cast(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype != torch.float64


def _cast_and_run(name: str, /, *args: Any, **kwargs: Any) -> Any:
    operator, _, overload = name.partition(".")
    without_autocast = torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU))
    with without_autocast, torch._C.DisableTorchFunction():
        narrow = operator in _NARROW.split()
        if operator in _WIDEST.split():
            narrow = all(each.dtype != torch.float32 for each in pytree.tree_leaves(args) if _is_cast(each))
        dtype = torch.get_autocast_dtype("cpu") if narrow else torch.float32
        args, kwargs = pytree.tree_map(lambda each: each.to(dtype) if _is_cast(each) else each, (args, kwargs))
        return getattr(getattr(torch.ops.aten, operator), overload or "default")(*args, **kwargs)
