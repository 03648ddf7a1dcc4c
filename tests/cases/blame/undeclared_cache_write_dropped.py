"""Decodes a few tokens, storing keys through a custom cache kernel."""

import torch
from torch import nn

torch.manual_seed(0)
slots, dim = 6, 8
lib = torch.library.Library("serve", "FRAGMENT")
lib.define("store_key(Tensor cache, Tensor slot, Tensor key) -> ()")


def store_key(cache, slot, key):
    cache.index_copy_(0, slot, key)


lib.impl("store_key", store_key, "CPU")
torch.library.register_fake("serve::store_key", lambda cache, slot, key: None, lib=lib)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.to_key = nn.Linear(dim, dim)
        self.register_buffer("cache", torch.zeros(slots, dim))

    def forward(self, x, slot):
        torch.ops.serve.store_key(self.cache, slot, self.to_key(x))
        return (x @ self.cache.T).softmax(-1) @ self.cache


decoder = torch.compile(Decoder())
with torch.no_grad():
    for i in range(3):
        print(i, round(decoder(torch.randn(1, dim), torch.tensor([i])).sum().item(), 4))
