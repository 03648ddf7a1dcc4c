"""A LightningModule compiled as Lightning's manual says: lightning_module.py [flawed]"""

import sys

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regressor(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 11), nn.AvgPool1d(4, 3, ceil_mode="flawed" in sys.argv), nn.Tanh())

    def training_step(self, batch, index):
        return self.net(batch[0]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


trainer = L.Trainer(
    max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False
)
trainer.fit(torch.compile(Regressor()), DataLoader(TensorDataset(torch.randn(12, 8)), batch_size=4))
