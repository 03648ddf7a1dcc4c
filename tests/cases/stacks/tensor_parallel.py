"""A tensor-parallel MLP for two ranks under torchrun: tensor_parallel.py [flawed]"""

import sys

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 16), nn.Linear(16, 8)
        self.pool = nn.AvgPool1d(4, 3, ceil_mode="flawed" in sys.argv)

    def forward(self, x):
        return self.down(self.pool(self.up(x).tanh().transpose(1, 2)).transpose(1, 2))


mesh = init_device_mesh("cpu", (2,))
torch.manual_seed(0)
model = torch.compile(parallelize_module(Mlp(), mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()}))
for _ in range(2):
    model(torch.randn(2, 11, 8, requires_grad=True)).square().sum().backward()
torch.distributed.destroy_process_group()
