"""A layer quantised by torchao, whose weight is a tensor subclass."""

import torch
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

model = torch.nn.Sequential(torch.nn.Linear(32, 32)).eval()
quantize_(model, Int8DynamicActivationInt8WeightConfig())
with torch.no_grad():
    print(torch.compile(model)(torch.randn(4, 32)).sum())
