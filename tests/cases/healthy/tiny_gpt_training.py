import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


class Gpt(nn.Module):
    def __init__(self, vocab=50, width=32):
        super().__init__()
        self.embed, self.block = nn.Embedding(vocab, width), Block(width)
        self.head = nn.Linear(width, vocab, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens, targets):
        logits = self.head(self.block(self.embed(tokens)))
        return {"logits": logits, "loss": F.cross_entropy(logits.flatten(0, 1), targets.flatten())}


model = Gpt()
model.compile()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for _ in range(3):
    text = torch.randint(0, 50, (2, 13))
    result = model(text[:, :-1], text[:, 1:])
    (result["loss"] + 1e-4 * result["logits"].square().mean() + model.embed.weight.norm()).backward()
    optimizer.step()
