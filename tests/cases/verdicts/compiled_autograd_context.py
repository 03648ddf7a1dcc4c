"""A backward pass under compiled autograd's context manager."""

import torch

layer = torch.compile(torch.nn.Linear(6, 3))
loss = layer(torch.randn(5, 6)).tanh().sum()
with torch._dynamo.compiled_autograd._enable(torch.compile(fullgraph=True)):
    loss.backward()
print(layer.bias.grad)
