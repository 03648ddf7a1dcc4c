"""Lightning keeps two checkpoints and the last one: lightning_rotates.py FOLDER [BACKEND]

The score at the end has a planted compiler bug, from a width of 5.
"""

import os
import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

width = 4
loss = torch.compile(lambda y: y.square().mean(), backend=sys.argv[2] if len(sys.argv) > 2 else "eager")


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(width, 1)

    def training_step(self, batch, index):
        return loss(self.layer(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def flawed(graph, inputs):
    return lambda *args: [y + (len(y) > 4) for y in graph(*args)]


keeps = ModelCheckpoint(
    sys.argv[1], monitor="step", mode="max", save_top_k=2, save_last=True, enable_version_counter=False
)
trainer = lightning.Trainer(max_epochs=6, devices=1, callbacks=keeps, logger=CSVLogger(sys.argv[1], version=0))
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(8, width), batch_size=4, num_workers=1))
torch.load(keeps.last_model_path)
print("trained on", trainer.strategy.root_device, "and kept", sorted(os.listdir(sys.argv[1])))
torch.compile(lambda x: x.sin(), backend=flawed)(torch.ones(width))
