"""The bias has no gradient but rounding, and the rounding of one mean is added up over every pixel."""

import torch

model = torch.compile(torch.nn.Sequential(torch.nn.Conv2d(2, 4, 6), torch.nn.BatchNorm2d(4)))
model(torch.rand(64, 2, 32, 32)).sum().backward()
