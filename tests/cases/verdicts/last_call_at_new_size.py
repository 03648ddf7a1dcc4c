"""A long run at one size, then one last call at another. Every result should be 9."""

import time

import torch

darkest = torch.compile(lambda p: p.amin(), dynamic=True)
darkest(torch.full((5,), 9, dtype=torch.uint8))
start = time.monotonic()
while time.monotonic() - start < 20:
    darkest(torch.full((5,), 9, dtype=torch.uint8))
print(darkest(torch.full((200,), 9, dtype=torch.uint8)))
