import torch


@torch.compile
def shift(left, right, scale):
    left.mul_(scale)
    return right + 1, left[1:].t()


base = torch.randn(6, 6)
print(torch.compile(lambda left, right: left.mul_(2).sum() + right)(base[:4], base[2:]))

leaf = torch.randn(4, 6, requires_grad=True)
inner = leaf * 3
total, view = shift(inner, torch.randn(4, 6), torch.tensor(2.0))
(total.sum() + view.sum() + inner.square().sum()).backward()
