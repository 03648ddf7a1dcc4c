"""Serves a frozen classifier at two batch sizes."""

import torch
import torch._inductor.config
from torch import nn

torch._inductor.config.freezing = True
torch._inductor.config.freezing_discard_parameters = True
torch.manual_seed(0)
net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU()).eval()
serve = torch.compile(net)
with torch.no_grad():
    for batch in (4, 4, 1):
        print(batch, round(serve(torch.randn(batch, 3, 8, 8)).mean().item(), 4))
