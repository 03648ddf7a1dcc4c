"""Logs a running total before each batch is added to it."""

import torch
import torch._dynamo.config

torch._dynamo.config.reorderable_logging_functions.add(print)


@torch.compile(fullgraph=True)
def accumulate(total, batch):
    print("before:", total)
    total += batch.sum()
    return total * 0.5


total = torch.zeros(())
for _ in range(2):
    accumulate(total, torch.ones(4))
