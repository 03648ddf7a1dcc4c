"""The compiled step takes its own batch from a data loader."""

import sys

import torch

rows = iter(torch.utils.data.DataLoader(torch.arange(12.0), batch_size=4))
step = torch.compile(lambda: next(rows).sum() * 2)
seen = [step().item() for _ in range(3)]
sys.exit(seen != [12, 44, 76])
