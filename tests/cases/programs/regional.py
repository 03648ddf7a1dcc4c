import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.randn(1))

    def forward(self, x):
        return nn.functional.avg_pool1d(x * self.w, 3, 3, ceil_mode=True)


net = nn.Sequential(Block(), Block(), Block())
for b in net:
    b.compile(dynamic=False)
net(torch.randn(1, 1, 45)).sum().backward()  # lengths 45, 15, 5: only net[2] is wrong
