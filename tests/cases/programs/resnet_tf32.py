import torch
import torchvision

torch.manual_seed(0)
images, labels = torch.randn(4, 3, 64, 64, device="cuda"), torch.randint(0, 10, (4,), device="cuda")
model = torchvision.models.resnet18(num_classes=10).cuda()
compiled = torch.compile(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
for _step in range(3):
    torch.nn.functional.cross_entropy(compiled(images), labels).backward()
    optimizer.step()
    optimizer.zero_grad()
