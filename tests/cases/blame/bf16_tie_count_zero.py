"""Shares credit equally among the best-scoring candidates of each row."""

import math

import torch

torch.manual_seed(0)
rows, candidates = 8, 64


@torch.compile
def credit(scores):
    scaled = scores / math.sqrt(48)
    best = scaled == scaled.amax(-1, keepdim=True)
    return best / best.sum(-1, keepdim=True)


print(credit(torch.randn(rows, candidates, dtype=torch.bfloat16)).sum(-1))
