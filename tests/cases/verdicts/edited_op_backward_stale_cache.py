"""Backpropagates through a custom rounding operator with a straight-through gradient."""

import torch

SLOPE = 0.25


@torch.library.custom_op("quant::snap", mutates_args=())
def snap(x: torch.Tensor) -> torch.Tensor:
    return x.round()


snap.register_fake(lambda x: torch.empty_like(x))
snap.register_autograd(lambda ctx, grad: grad * SLOPE)


@torch.compile
def quantised_sum(w):
    return (torch.ops.quant.snap(w) * 2).sum()


w = torch.linspace(-2, 2, 10, requires_grad=True)
quantised_sum(w).backward()
print(w.grad[0].item())
