"""Mixed precision and compilation, both switched on through accelerate."""

import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True, mixed_precision="bf16", dynamo_backend="inductor")
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 1))
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
for _ in range(2):
    accelerator.backward(model(torch.randn(4, 8)).square().mean())
    optimizer.step()
