from torch import nn
from torch.utils.checkpoint import checkpoint

from .layers import Block


class Net(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.emb = nn.Embedding(50, c["dim"])
        self.blocks = nn.ModuleList(Block(c["dim"], c["dropout"], c["pool"] and i == 1) for i in range(c["layers"]))
        self.head = nn.Linear(c["dim"], 3)

    def forward(self, t):
        x = self.emb(t)
        for b in self.blocks:
            x = checkpoint(b, x, use_reentrant=False)
        return self.head(x.mean(1))
