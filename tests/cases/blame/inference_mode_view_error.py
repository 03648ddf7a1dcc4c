"""Extracts features from a teacher network that runs under inference mode."""

import torch
from torch import nn

torch.manual_seed(0)
batch, dim = 4, 12


class Teacher(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(dim, dim)

    def forward(self, x):
        with torch.inference_mode():
            return self.proj(x).view(batch, 3, -1).transpose(1, 2).sum(-1)


print(torch.compile(Teacher())(torch.randn(batch, dim)).sum().item())
