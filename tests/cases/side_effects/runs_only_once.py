import os

import torch

os.makedirs("run1")  # refuses to overwrite an earlier run
torch.compile(lambda t: torch.cummin(t.clone(), -3).values)(torch.randn(0))
