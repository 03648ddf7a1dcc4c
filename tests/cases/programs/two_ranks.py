import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
m = torch.compile(
    nn.parallel.DistributedDataParallel(nn.Sequential(nn.Conv1d(1, 1, 1), nn.AvgPool1d(3, 3, ceil_mode=True)))
)
m(torch.randn(2, 1, 14)).sum().backward()
print("rank", dist.get_rank(), "done")
dist.destroy_process_group()
