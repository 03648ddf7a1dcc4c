"""Sends scaled dot-product attention on CPU tensors to the operator that a card would choose."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.backends import cuda as switches
from torch.nn.attention import SDPBackend, sdpa_kernel

from compilecheck.worker.patches import Patches
from compilecheck.worker.simulator import attention

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_MASK_ALIGNMENT = 8


@dataclasses.dataclass
class Call:
    """The arguments of `scaled_dot_product_attention`."""

    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    attn_mask: torch.Tensor | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False

    @property
    def tensors(self) -> tuple[torch.Tensor, ...]:
        return self.query, self.key, self.value

    @property
    def needs_gradient(self) -> bool:
        given = (*self.tensors, self.attn_mask)
        return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in given)

    @property
    def can_be_fused(self) -> bool:
        """What all three fused operators ask for."""
        query, key, value = self.tensors
        if any(each.dim() != 4 or each.dtype != query.dtype or each.numel() == 0 for each in self.tensors):
            return False
        if (mask := self.attn_mask) is not None and (
            self.is_causal or mask.dtype not in (torch.bool, torch.float32, query.dtype) or not 2 <= mask.dim() <= 4
        ):
            return False
        grouped = self.enable_gqa and query.size(1) % key.size(1) == 0
        return bool(
            key.shape[:3] == value.shape[:3]
            and (query.size(0), query.size(3)) == (key.size(0), key.size(3))
            and (query.size(1) == key.size(1) or grouped)
            and all(each.stride(3) == 1 for each in self.tensors)
        )

    def bias(self) -> torch.Tensor | None:
        mask = self.attn_mask
        if mask is None or mask.dtype != torch.bool:
            return mask
        return torch.where(mask, 0.0, torch.scalar_tensor(-math.inf, dtype=self.query.dtype, device=mask.device))


def choose(call: Call, capability: int) -> str:
    """One of cudnn, flash, efficient and math."""
    if not call.can_be_fused:
        return "math"
    query, key, value = call.tensors
    mask, widths = call.attn_mask, (query.size(3), value.size(3))
    half = query.dtype == torch.float16 or (query.dtype == torch.bfloat16 and capability >= 80)
    cudnn = (
        switches.cudnn_sdp_enabled()
        and half
        and capability >= 80
        and not torch.are_deterministic_algorithms_enabled()
        and not (mask is not None and (mask.requires_grad or mask.dim() == 3))
        and all(width % 8 == 0 and width <= (256 if capability == 90 else 128) for width in widths)
        and key.size(2) != 1
        and not (call.dropout_p and query.size(2) == 1)
    )
    if cudnn and _prefers_cudnn(capability):
        return "cudnn"
    plain = mask is None and (not call.is_causal or query.size(2) == key.size(2))
    if switches.flash_sdp_enabled() and half and capability >= 80 and plain and widths[0] == widths[1] <= 256:
        return "flash"
    if switches.mem_efficient_sdp_enabled() and (half or query.dtype == torch.float32):
        alignment = 8 if half else 4 if capability >= 80 else 1
        fits = mask is None or (mask.stride(-1) == 1 and mask.dtype in (torch.bool, query.dtype))
        if fits and query.size(1) == key.size(1) and all(width % alignment == 0 for width in widths):
            return "efficient"
    return "cudnn" if cudnn and not switches.math_sdp_enabled() else "math"


def _prefers_cudnn(capability: int) -> bool:
    cudnn = getattr(torch._C, "_cudnn", None)  # a CPU build has none, and stands for the newest
    return capability in (90, 100, 103) and (cudnn is None or cudnn.getCompileVersion() > (9, 15, 0))


def _cudnn(call: Call) -> torch.Tensor:
    bias = call.bias()
    if bias is not None:
        bias = bias.expand(*(bias.shape[:2] if bias.dim() == 4 else (1, 1)), call.query.size(2), call.key.size(2))
    return torch.ops.aten._scaled_dot_product_cudnn_attention(
        *call.tensors, bias, call.needs_gradient, call.dropout_p, call.is_causal, scale=call.scale
    )[0]


def _flash(call: Call) -> torch.Tensor:
    width = call.query.size(3)
    scale = 1 / math.sqrt(width) if call.scale is None else call.scale
    padded = [_padded(each, 8) if width % 8 else each for each in call.tensors]
    output = torch.ops.aten._scaled_dot_product_flash_attention(*padded, call.dropout_p, call.is_causal, scale=scale)[0]
    return output[..., :width] if width % 8 else output


def _efficient(call: Call) -> torch.Tensor:
    bias = call.bias()
    if bias is not None:
        if any(stride % _MASK_ALIGNMENT for stride in bias.stride()[:-1]):
            bias = _padded(bias, _MASK_ALIGNMENT)[..., : bias.size(-1)]
        bias = bias.expand(*call.query.shape[:3], call.key.size(2))
    return torch.ops.aten._scaled_dot_product_efficient_attention(
        *call.tensors, bias, call.needs_gradient, call.dropout_p, call.is_causal, scale=call.scale
    )[0]


def _padded(tensor: torch.Tensor, multiple: int) -> torch.Tensor:
    return torch.nn.functional.pad(tensor, (0, multiple - tensor.size(-1) % multiple))


_FUSED = {"cudnn": _cudnn, "flash": _flash, "efficient": _efficient}


def install(patches: Patches, library: Any, capability: int, is_on_cpu: Callable[[torch.Tensor], bool]) -> None:
    """Eager mode takes the same way, so that both drop the same weights and give the same strides."""
    operator = torch.ops.aten.scaled_dot_product_attention.default

    def attend(*args: Any, **kwargs: Any) -> torch.Tensor:
        call = Call(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            if is_on_cpu(call.query):
                return operator._op_dk(_COMPOSITE, *args, **kwargs)
            if fused := _FUSED.get(choose(call, capability)):
                return fused(call)
            with sdpa_kernel([SDPBackend.MATH] if switches.math_sdp_enabled() else []):
                return operator._op_dk(_COMPOSITE, *args, **kwargs)

    attention.register(library)
    for key in ("AutogradCPU", "CPU"):
        library.impl("scaled_dot_product_attention", attend, key)
    # In inference mode, tracing decomposes the operator without asking the dispatcher.
    patches.set(operator, "py_kernels", operator.py_kernels | {_COMPOSITE: attend})
    patches.set(operator, "_dispatch_cache", {})
