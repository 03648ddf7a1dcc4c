import torch
import torch.distributed as dist
from torch import nn


# Under DDP, Dynamo finds no graph in a model that is made of torch's own modules alone.
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(1, 1, 1)
        self.pool = nn.AvgPool1d(3, 3, ceil_mode=True)

    def forward(self, x):
        return self.pool(self.conv(x))


dist.init_process_group("gloo")
model = torch.compile(nn.parallel.DistributedDataParallel(Net()))
model(torch.randn(2, 1, 14)).sum().backward()
print("rank", dist.get_rank(), "done")
dist.destroy_process_group()
