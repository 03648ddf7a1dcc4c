"""Makes a generator and pinned memory for the device that it is given: device_from_arguments.py cuda"""

import sys

import torch

device = sys.argv[1]
noise = torch.randn(8, device=device, generator=torch.Generator(device).manual_seed(0))
batch = torch.ones(8).pin_memory().to(device, non_blocking=True)
print(torch.compile(lambda x, y: x.sin() + y)(noise, batch))
