"""Penalises a decoder's sensitivity to its latent code."""

import torch
from torch import nn

torch.manual_seed(0)


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(6, 3), nn.Linear(3, 6)

    def forward(self, x):
        code = self.encode(x)
        return self.decode(code), code


rebuilt, code = torch.compile(Autoencoder())(torch.randn(5, 6))
(sensitivity,) = torch.autograd.grad(rebuilt.sum(), code)
print(sensitivity.norm().item())
