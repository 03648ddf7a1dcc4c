"""Asks Dynamo to explain a function that is compiled already."""

import torch


@torch.compile
def scaled(x):
    return x.cos() * 2


print(torch._dynamo.explain(scaled)(torch.randn(4)).graph_count)
