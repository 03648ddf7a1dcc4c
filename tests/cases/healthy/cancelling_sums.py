import torch


@torch.compile
def moments(x):
    centred = x - x.mean()
    return centred.sum(), (x * x).mean() - x.mean() ** 2, x.softmax(-1).sum(), centred.cumsum(-1)


samples = (100 + torch.randn(64, 4096)).requires_grad_()
moments(samples)[2].backward()
moments(samples.detach().double())
