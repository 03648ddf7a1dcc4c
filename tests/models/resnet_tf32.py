"""All of ResNet-18, trained with cuDNN's default of TF32: `python resnet_tf32.py DEVICE`."""

import sys

import torch
import torchvision

device = sys.argv[1]
torch.manual_seed(0)
images, labels = torch.randn(4, 3, 64, 64, device=device), torch.randint(0, 10, (4,), device=device)
model = torchvision.models.resnet18(num_classes=10).to(device)
compiled = torch.compile(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
for _ in range(3):
    torch.nn.functional.cross_entropy(compiled(images), labels).backward()
    optimizer.step()
    optimizer.zero_grad()
