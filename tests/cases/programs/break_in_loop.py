import torch


@torch.compile
def f(x, tag):
    for _ in range(3):
        x = x + 1
        if x.sum() > 0:
            x = x * 1  # graph break
    return x + len(tag) * 0


x = torch.ones(4)
for i in range(6):
    f(x, f"r{i}")  # 6 recompiles, under the limit
