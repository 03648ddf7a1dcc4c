"""A compiled Lightning module that is trained on the GPU in mixed precision."""

import lightning
import torch
from torch import nn


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 1))

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch):
        return nn.functional.mse_loss(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


rows = torch.utils.data.TensorDataset(torch.randn(16, 8), torch.randn(16, 1))
trainer = lightning.Trainer(accelerator="gpu", devices=1, precision="16-mixed", max_epochs=1, logger=False)
trainer.fit(torch.compile(Model()), torch.utils.data.DataLoader(rows, 8, shuffle=True, pin_memory=True))
