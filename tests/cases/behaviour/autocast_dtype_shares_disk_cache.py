"""Run once with bfloat16, then again with float16 as the argument."""

import sys

import torch

dtype = getattr(torch, sys.argv[1] if len(sys.argv) > 1 else "float16")


@torch.compile
def project(x, w):
    return x @ w


with torch.autocast("cpu", dtype=dtype):
    y = project(torch.full((4, 4), 1.001), torch.eye(4))
print(y.dtype, y[0, 0].item())
