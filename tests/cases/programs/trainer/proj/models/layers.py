import torch.nn.functional as F
from torch import nn


class Context(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.pool = nn.AvgPool1d(3, 3, ceil_mode=True)
        self.proj = nn.Linear(dim, dim)

    def forward(self, x):
        pooled = self.pool(x.transpose(1, 2))
        return self.proj(pooled.mean(-1)).unsqueeze(1)


class Block(nn.Module):
    def __init__(self, dim, p, ctx):
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.fc = nn.Linear(dim, dim)
        self.drop = nn.Dropout(p)
        self.ctx = Context(dim) if ctx else None

    def forward(self, x):
        h = self.drop(F.gelu(self.fc(self.norm(x))))
        if self.ctx is not None:
            h = h + self.ctx(h)
        return x + h
