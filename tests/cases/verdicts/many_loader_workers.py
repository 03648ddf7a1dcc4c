"""A data set of 1.6 GB, shared by twelve forked loaders."""

import time

import torch

data = torch.ones(400_000_000)


class Windows(torch.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, at):
        time.sleep(0.5)
        return data[at : at + 4]


step = torch.compile(lambda x: x + 1)
step(torch.ones(1, 4))
for batch in torch.utils.data.DataLoader(Windows(), num_workers=12):
    step(batch)
