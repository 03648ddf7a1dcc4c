"""A compiled LightningModule that logs its loss."""

import lightning as L
import torch


class Regressor(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(4, 1)

    def training_step(self, batch, index):
        loss = self.net(batch).sum()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


trainer = L.Trainer(max_steps=1, accelerator="cpu", logger=False, enable_checkpointing=False)
trainer.fit(torch.compile(Regressor()), torch.utils.data.DataLoader(torch.randn(4, 4), batch_size=2))
