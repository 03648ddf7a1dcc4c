"""Hugging Face's Trainer keeps two checkpoints: trainer_rotates.py FOLDER [BACKEND]

The score at the end has a planted compiler bug, from a width of 5.
"""

import sys
from pathlib import Path

import torch
import transformers

width = 4
backend = sys.argv[2] if len(sys.argv) > 2 else "eager"


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(width, 1)
        self.loss = torch.compile(lambda y: y.square().mean(), backend=backend)

    def forward(self, x):
        return {"loss": self.loss(self.layer(x))}


def flawed(graph, inputs):
    return lambda *args: [y + (len(y) > 4) for y in graph(*args)]


done = max((int(path.name.split("-")[1]) for path in Path(sys.argv[1]).glob("checkpoint-*")), default=0)
arguments = transformers.TrainingArguments(
    sys.argv[1], max_steps=done + 6, save_steps=1, save_total_limit=2, report_to=[], dataloader_num_workers=1
)
trainer = transformers.Trainer(Model(), arguments, train_dataset=[{"x": x} for x in torch.randn(64, width)])
trainer.train()
trainer.save_model()
print("trained on", arguments.device, "and kept", sorted(path.name for path in Path(sys.argv[1]).iterdir()))
torch.compile(lambda x: x.sin(), backend=flawed)(torch.ones(width))
