import torch
from torch import nn


class Rescale(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(8))
        self.register_buffer("scale", torch.ones(8))

    def forward(self, x):
        with torch.no_grad():
            scale = self.scale * 2
            self.scale.copy_(scale)
        return x * self.gain * scale


layer = Rescale()
torch.compile(layer)(torch.ones(3, 8)).sum().backward()
print("gradient of the gain:", layer.gain.grad[0].item())
