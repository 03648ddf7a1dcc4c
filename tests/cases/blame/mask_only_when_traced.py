"""An attention layer whose library skips building the mask unless it is being traced."""

import torch
import torch.nn.functional as F


def causal_mask(length):
    if torch.compiler.is_compiling():
        return torch.ones(length, length, dtype=torch.bool).tril()
    return None


def attend(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, causal_mask(q.size(-2)))


q, k, v = torch.randn(3, 2, 4, 16, 8)
print(torch.compile(attend, backend="aot_eager")(q, k, v).sum(), attend(q, k, v).sum())
