"""Which operators may compute in less precision than their dtype says, as torch is set up now."""

import os
from collections.abc import Sequence
from typing import Any

import torch

_MATMULS = ("mm", "addmm", "bmm", "baddbmm", "addbmm", "_addmm_activation")
_CONVOLUTIONS = ("convolution", "_convolution", "convolution_backward", "cudnn_convolution")
_TF32_DROPS = 13  # of float32's 23 bits
_TF32_EPS = 2.0**-10


def _allows_tf32(settings: Any) -> bool:
    card = torch.cuda.is_initialized() and torch.cuda.get_device_capability()[0] >= 8
    return card and settings.fp32_precision == "tf32" and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"


def may_use_tf32(operator: str, args: Any) -> bool:
    """Whether a kernel may, not whether eager's did: cuDNN and the compiler choose by shape and by layout."""
    if operator not in (*_MATMULS, *_CONVOLUTIONS) or not (args[0].is_cuda and args[0].dtype == torch.float32):
        return False
    return _allows_tf32(torch.backends.cuda.matmul if operator in _MATMULS else torch.backends.cudnn.conv)


def to_tf32(tensor: torch.Tensor, noise: torch.Tensor, further_bits: int) -> torch.Tensor:
    """Rounds up or down, as `noise` between -1 and 1 decides. What TF32 can hold stays as it is."""
    if tensor.dtype != torch.float32 or tensor.layout != torch.strided:
        return tensor
    bits, drops = tensor.view(torch.int32), _TF32_DROPS + further_bits
    rounded = ((bits + ((noise + 1) * (2 ** (drops - 1) - 1)).int()) >> drops << drops).view(torch.float32)
    is_inexact = bits % 2**_TF32_DROPS != 0
    return torch.where(is_inexact & tensor.isfinite() & rounded.isfinite(), rounded, tensor)


def cut_to_tf32(tensor: torch.Tensor) -> torch.Tensor:
    """Rounds towards zero."""
    return to_tf32(tensor, torch.tensor(-1, device=tensor.device), 0)


def half_roundings(operator: str, output: torch.Tensor) -> int:
    """How often a result in half precision may be rounded. cuBLAS may round partial sums too."""
    if operator not in _MATMULS or not output.is_cuda:
        return 1
    kind = "bf16" if output.dtype == torch.bfloat16 else "fp16"
    return 2 if getattr(torch.backends.cuda.matmul, f"allow_{kind}_reduced_precision_reduction") else 1


def most_rounding(others: Sequence[torch.dtype], dtype: torch.dtype) -> float:
    """The relative error that plain rounding explains, in the coarsest precision that a result can have met."""
    eps = max(torch.finfo(each).eps for each in (dtype, *others))
    if dtype == torch.float32 and any(map(_allows_tf32, (torch.backends.cuda.matmul, torch.backends.cudnn.conv))):
        eps = max(eps, _TF32_EPS)
    return (4 if eps >= _TF32_EPS else 100) * eps
