"""The same results on every torch, with several times the work and the memory from 2.10 on."""

import torch

COPIES = 8 if torch.__version__ >= "2.10" else 1


@torch.compile(backend="aot_eager")
def step(x):
    return x.repeat(COPIES, 1).sin()[: len(x)]


torch.manual_seed(0)
for _ in range(3):
    step(torch.randn(256, 256))
