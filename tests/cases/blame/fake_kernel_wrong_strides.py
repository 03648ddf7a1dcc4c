"""Runs a pair-representation block whose mixing step is a custom kernel."""

import torch
from torch import nn

torch.manual_seed(0)
residues, channels = 10, 8


@torch.library.custom_op("fold::mix", mutates_args=())
def mix(pair: torch.Tensor) -> torch.Tensor:
    return pair.cumsum(0).contiguous()


@mix.register_fake
def _(pair):
    return torch.empty_like(pair)


class PairBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(channels)

    def forward(self, pair):
        return pair + mix(self.norm(pair).transpose(0, 1)).sigmoid()


with torch.no_grad():
    print(torch.compile(PairBlock())(torch.randn(residues, residues, channels)).sum().item())
