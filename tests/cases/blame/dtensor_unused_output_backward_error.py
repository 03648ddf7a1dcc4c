"""Trains a replicated router that returns logits and an auxiliary statistic."""

import os

import torch
import torch.distributed as dist
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
mesh = init_device_mesh("cpu", (1,))
torch.manual_seed(0)
tokens, dim = 6, 4


@torch.compile
def route(x, w):
    logits = x @ w
    return logits.tanh(), logits.exp()


w = distribute_tensor(torch.randn(dim, dim), mesh, [Replicate()]).requires_grad_()
scores, load = route(distribute_tensor(torch.randn(tokens, dim), mesh, [Shard(0)]), w)
scores.to_local().sum().backward()
print(w.grad.full_tensor().sum().item())
dist.destroy_process_group()
