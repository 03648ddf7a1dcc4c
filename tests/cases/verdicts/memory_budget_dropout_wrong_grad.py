"""Trains a small regressor with dropout under a reduced activation memory budget."""

import torch
import torch._functorch.config
from torch import nn

torch._functorch.config.activation_memory_budget = 0.0
torch.manual_seed(3)
batch, width = 32, 24


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(width, width)
        self.drop = nn.Dropout(0.4)

    def forward(self, x):
        return self.drop(self.embed(x))


net = Regressor()
fast = torch.compile(net)
opt = torch.optim.SGD(net.parameters(), lr=0.01)
for step in range(3):
    opt.zero_grad()
    out = fast(torch.randn(batch, width))
    out.sum().backward()
    kept = (out != 0).sum(0)[:4].tolist()
    print(step, "kept", kept, "bias grad", (net.embed.bias.grad[:4] * 0.6).round().tolist())
    opt.step()
