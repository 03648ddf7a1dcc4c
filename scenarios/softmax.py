from typing import Any

import torch
import triton
import triton.language as tl

from compilecheck import Case, Param, scenario

BLOCK = 64


@triton.jit
def load_logits(
    logits: tl.tensor, row: tl.tensor, start: tl.tensor, width: tl.tensor, scale: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, ...]:
    columns = start + tl.arange(0, BLOCK)
    inside = columns < width
    block = tl.load(logits + row * width + columns, mask=inside, other=0.0).to(tl.float32)
    if scale is not None:
        block = (block * scale).to(tl.float32)
    return tl.where(inside, block, float("-inf")), row * width + columns, inside


@triton.jit
def load_pair(
    first: tl.tensor, second: tl.tensor, row: tl.tensor, start: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, ...]:
    # Returning the offsets beside the loaded values is what misleads torch's mutation analysis.
    columns = start + tl.arange(0, BLOCK)
    at, inside = row * width + columns, columns < width
    return (tl.load(first + at, mask=inside, other=0.0), tl.load(second + at, mask=inside, other=0.0), at, inside)


@triton.jit
def forward_kernel(
    logits: tl.tensor, probs: tl.tensor, scale: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr
) -> None:
    row = tl.program_id(0)
    peaks = tl.full((BLOCK,), float("-inf"), tl.float32)
    for start in range(0, width, BLOCK):
        block, at, inside = load_logits(logits, row, start, width, scale, BLOCK)
        peaks = tl.maximum(peaks, block)
    peak = tl.max(peaks, 0)
    totals = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        block, at, inside = load_logits(logits, row, start, width, scale, BLOCK)
        totals += tl.exp(block - peak)
    for start in range(0, width, BLOCK):
        block, at, inside = load_logits(logits, row, start, width, scale, BLOCK)
        tl.store(probs + at, tl.exp(block - peak) / tl.sum(totals, 0), mask=inside)


@triton.jit
def backward_kernel(
    probs: tl.tensor, upstream: tl.tensor, grad: tl.tensor, scale: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr
) -> None:
    row = tl.program_id(0)
    overlap = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        p, g, at, inside = load_pair(probs, upstream, row, start, width, BLOCK)
        overlap += (p * g).to(tl.float32)
    for start in range(0, width, BLOCK):
        p, g, at, inside = load_pair(probs, upstream, row, start, width, BLOCK)
        result = p * (g - tl.sum(overlap, 0))
        if scale is not None:
            result = result * scale
        tl.store(grad + at, result, mask=inside)


@triton.jit
def inlined_backward_kernel(
    probs: tl.tensor, upstream: tl.tensor, grad: tl.tensor, scale: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr
) -> None:
    row = tl.program_id(0)
    overlap = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        at, inside = row * width + columns, columns < width
        product = tl.load(probs + at, mask=inside, other=0.0) * tl.load(upstream + at, mask=inside, other=0.0)
        overlap += product.to(tl.float32)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        at, inside = row * width + columns, columns < width
        result = tl.load(probs + at, mask=inside) * (tl.load(upstream + at, mask=inside) - tl.sum(overlap, 0))
        if scale is not None:
            result = result * scale
        tl.store(grad + at, result, mask=inside)


def run_forward(logits: torch.Tensor, scale: float | None) -> torch.Tensor:
    probs = torch.empty_like(logits)
    forward_kernel[(logits.shape[0],)](logits, probs, scale, logits.shape[1], BLOCK)
    return probs


def run_backward(probs: torch.Tensor, upstream: torch.Tensor, scale: float | None, inlined: bool) -> torch.Tensor:
    grad = torch.empty_like(probs)
    kernel = inlined_backward_kernel if inlined else backward_kernel
    kernel[(probs.shape[0],)](probs, upstream.contiguous(), grad, scale, probs.shape[1], BLOCK)
    return grad


forward_op = torch.library.custom_op("blocked_softmax::forward", run_forward, mutates_args=())
backward_op = torch.library.custom_op("blocked_softmax::backward", run_backward, mutates_args=())
forward_op.register_fake(lambda logits, scale: torch.empty_like(logits))
backward_op.register_fake(lambda probs, upstream, scale, inlined: torch.empty_like(probs))


class BlockedSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, scale: float | None, variant: str) -> torch.Tensor:
        probs = forward_op(logits, scale) if variant == "custom_op" else run_forward(logits, scale)
        ctx.scale, ctx.variant = scale, variant
        if variant == "detach":
            ctx.save_for_backward(probs.detach())
        elif variant == "contiguous":
            ctx.save_for_backward(probs.detach().contiguous())
        elif variant == "clone":
            ctx.save_for_backward(probs.detach().clone())
        elif variant == "dynamo_disable":
            with torch._dynamo.disable():  # advice that goes round; it raises in eager mode too
                ctx.save_for_backward(probs)
        else:
            ctx.save_for_backward(probs)
        return probs

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        run = backward_op if ctx.variant == "custom_op" else run_backward
        return run(ctx.saved_tensors[0], upstream, ctx.scale, ctx.variant == "inlined"), None, None


VARIANTS = ["output", "detach", "contiguous", "clone", "inlined", "custom_op", "dynamo_disable"]


@scenario(device="cuda", known="triton-false-mutation")
def softmax(
    device: str,
    variant: str = Param("output", sweep=VARIANTS),
    fullgraph: bool = Param(True, sweep=[True, False]),
    multiplier: float | None = Param(None, sweep=[None, 0.5]),
    width: int = Param(200, range=(1, 4096)),
    rows: int = 5,
) -> Case:
    """An autograd.Function on Triton kernels; variants differ in what it saves and how it launches."""
    if variant not in VARIANTS:
        raise ValueError(f"variant must be one of {VARIANTS}")
    return Case(
        lambda logits: BlockedSoftmax.apply(logits, multiplier, variant),
        torch.randn(rows, width, device=device, requires_grad=True),
        backward=True,
        reference=lambda logits: torch.softmax(logits if multiplier is None else logits * multiplier, dim=1),
        fullgraph=fullgraph,
    )
