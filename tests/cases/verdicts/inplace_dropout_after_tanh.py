"""A program that is wrong by itself: its backward pass fails in eager mode too."""

import torch
from torch import nn

net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Dropout(0.5, inplace=True), nn.Linear(4, 2))
torch.compile(net)(torch.randn(3, 4)).sum().backward()
