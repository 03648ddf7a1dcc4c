import torch


@torch.compile
def quantise(x, gain):
    scaled = x.tanh() * gain / 0.013
    return scaled.round().clamp(-128, 127).to(torch.int8), scaled.floor() * 0.013, scaled > 3


for dtype in (torch.float32, torch.float16):
    print(quantise(torch.randn(512, 512, dtype=dtype), torch.rand(512, dtype=dtype))[0].float().mean())
