import torch


@torch.compile
def route(tokens, gate, experts):
    scores = (tokens @ gate).sigmoid()
    weights, chosen = scores.topk(2, dim=-1)
    mixed = torch.einsum("tk,td,tkde->te", weights, tokens, experts[chosen])
    return mixed, chosen, torch.bincount(chosen.flatten(), minlength=8)


half = torch.bfloat16
print(route(torch.randn(256, 16, dtype=half), torch.randn(16, 8, dtype=half), torch.randn(8, 16, 16, dtype=half))[2])
