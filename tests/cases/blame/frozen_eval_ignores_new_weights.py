"""Evaluates a small convolutional model after each round of training."""

import torch
import torch._inductor.config
from torch import nn

torch._inductor.config.freezing = True
torch.manual_seed(0)
net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
evaluate = torch.compile(net)
opt = torch.optim.SGD(net.parameters(), lr=0.5)
held_out = torch.randn(2, 3, 8, 8)
for epoch in range(3):
    net.train()
    opt.zero_grad()
    net(torch.randn(2, 3, 8, 8)).mean().backward()
    opt.step()
    net.eval()
    with torch.no_grad():
        print(epoch, round(evaluate(held_out).mean().item(), 4))
