import torch


@torch.compile(dynamic=False)
def shift(left, right, scale):
    left.mul_(scale)
    return right + 1, left[1:].t()


base = torch.randn(6, 6)
print(shift(base[:4], base[2:], torch.tensor(2.0)))

leaf = torch.randn(4, 6, requires_grad=True)
inner = leaf * 3
total, view = shift(inner, torch.randn(4, 6), torch.tensor(2.0, requires_grad=True))
(total.sum() + view.sum() + inner.square().sum()).backward()
