"""A run that evaluates for a while before its first training step."""

import torch

pool = torch.compile(torch.nn.AvgPool1d(3, 3, ceil_mode=True))
x = torch.randn(1, 1, 14, requires_grad=True)
with torch.no_grad():
    for _ in range(400):
        pool(x)
pool(x).sum().backward()
