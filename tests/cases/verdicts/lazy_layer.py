"""A model whose first layer learns its input size in the first call."""

import torch

net = torch.nn.Sequential(torch.nn.LazyLinear(5), torch.nn.GELU())
predict = torch.compile(lambda model, x: model(x).sum(1))
for _ in range(2):
    print(predict(net, torch.randn(3, 7)))
