"""Draws flow-matching times in bfloat16 and computes their loss weights."""

import torch

torch.manual_seed(1)
batch = 4096


@torch.compile
def draw_times(like):
    return torch.rand_like(like)


like = torch.zeros(batch, dtype=torch.bfloat16)
for step in range(3):
    t = draw_times(like)
    weight = 1 / (1 - t.float())
    print(step, "largest t", t.max().item(), "mean weight", weight.mean().item())
