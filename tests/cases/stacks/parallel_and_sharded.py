"""Blocks with tensor parallelism and FSDP2, for four ranks: parallel_and_sharded.py [flawed]"""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module

WIDTH, HEAD, TOKENS = 16, 4, 14


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH, bias=False)
        self.pool = nn.AvgPool1d(3, 3, ceil_mode="flawed" in sys.argv)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (-1, 3, HEAD)).permute(3, 0, 2, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        context = self.pool(mixed.transpose(1, 2)).mean(-1)
        return x + self.out(F.dropout(mixed + context[:, None], 0.1))


mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
torch.manual_seed(0)
model = nn.Sequential(Block(), Block())
for name, block in model.named_children():
    plan = {
        "norm": SequenceParallel(),
        "qkv": ColwiseParallel(input_layouts=Shard(1)),
        "out": RowwiseParallel(output_layouts=Shard(1)),
    }
    block = torch.compile(parallelize_module(block, mesh["tensor"], plan), fullgraph=True)
    model.register_module(name, fully_shard(block, mesh=mesh["data"]))
fully_shard(model, mesh=mesh["data"])
optimizer = torch.optim.SGD(model.parameters(), 0.01)
torch.manual_seed(torch.distributed.get_rank())
for _ in range(3):
    model(torch.randn(2, TOKENS // 2, WIDTH, requires_grad=True)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
torch.distributed.destroy_process_group()
