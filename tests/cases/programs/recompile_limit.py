import torch


@torch.compile
def f(p, tag):
    return p.amin() if tag == "last" else p + len(tag) * 0


p = (torch.arange(40) % 50 + 10).to(torch.uint8)
for i in range(12):
    f(p, f"request-{i}")
