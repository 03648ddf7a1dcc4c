"""Training with dropout under Inductor's own CUDA graphs: cuda_graphs.py [flawed]"""

import sys

import torch
from torch import nn

model = nn.Sequential(
    nn.TransformerEncoderLayer(32, 4, 64, dropout=0.1, batch_first=True),
    nn.AvgPool1d(3, 3, ceil_mode="flawed" in sys.argv),
).cuda()
step, optimizer = torch.compile(model, mode="reduce-overhead"), torch.optim.SGD(model.parameters(), 0.01)
for _ in range(6):
    with torch.autocast("cuda", torch.bfloat16):
        loss = step(torch.randn(4, 16, 32, device="cuda")).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
