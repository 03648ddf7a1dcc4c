import torch
from torch import compile, nn

net = nn.Sequential(
    nn.Conv2d(3, 8, 3, padding=1),
    nn.BatchNorm2d(8),
    nn.ReLU(inplace=True),
    nn.MaxPool2d(2),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(8, 5),
)
fast = compile(net)
for _ in range(2):
    with torch.autocast("cpu", torch.bfloat16):
        loss = nn.functional.cross_entropy(fast(torch.randn(4, 3, 12, 12)), torch.randint(0, 5, (4,)))
    loss.backward()
