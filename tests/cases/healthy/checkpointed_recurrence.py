import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Clip(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad.clamp(-1, 1)


class Recurrence(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(6, 6)
        self.register_buffer("calls", torch.zeros(()))

    @torch.compile
    def forward(self, x, hidden):
        self.calls += 1
        return Clip.apply(checkpoint(self.cell, x, hidden, use_reentrant=False))


model, hidden = Recurrence(), torch.zeros(3, 6, requires_grad=True)
state = hidden
for _ in range(3):
    state = model(torch.randn(3, 6), state)
print(torch.autograd.grad(state.sum(), hidden))
assert model.calls == 3
