"""The classic mixed-precision loop: float16, a gradient scaler, pinned memory, fused AdamW, timing by events."""

import torch
import torchvision

device = torch.device("cuda:0")
torch.cuda.set_device(device)
torch.backends.cudnn.benchmark = True
print(torch.cuda.get_device_name())
model = torchvision.models.vision_transformer.VisionTransformer(32, 8, 2, 4, 64, 128, num_classes=10).to(device)
torch.nn.init.normal_(model.heads.head.weight, std=0.1)
compiled, optimizer, scaler = (
    torch.compile(model),
    torch.optim.AdamW(model.parameters(), fused=True),
    torch.amp.GradScaler(),
)
data = torch.utils.data.DataLoader(
    torch.utils.data.TensorDataset(torch.randn(24, 3, 32, 32), torch.randint(10, (24,))), 8, pin_memory=True
)
for images, labels in data:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    with torch.autocast("cuda", torch.float16):
        loss = torch.nn.functional.cross_entropy(compiled(images.to(device, non_blocking=True)), labels.cuda())
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    end.record()
    torch.cuda.synchronize()
    print(loss.item(), start.elapsed_time(end), torch.cuda.max_memory_allocated())
