"""The tail of a down-sampling network, whose feature map has shrunk to one pixel."""

import torch
from torch import nn

torch.manual_seed(0)
tail = nn.Sequential(
    nn.Conv2d(4, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.AvgPool2d(3, 2, 1), nn.Conv2d(4, 4, 1)
).cuda()
print(torch.compile(tail)(torch.rand(4, 4, 2, 2, device="cuda")).flatten())
