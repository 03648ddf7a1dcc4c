import os

import torch

N = int(os.environ["ROWS"])


class Trainer:
    def __init__(self):
        self.data = [{"id": i, "tokens": [i, i + 1, i + 2]} for i in range(N)]  # a dataset held by the trainer
        self.m = torch.nn.Linear(8, 8)

    @torch.compile(backend="eager")
    def step(self, x):
        return self.m(x).relu()


t = Trainer()
for _i in range(20):
    t.step(torch.randn(4, 8))
