"""Forked data loaders share their data set, so it counts once against the memory limit."""

LOADERS = """
import time
data = torch.ones(50_000_000)

class Windows(torch.utils.data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, at):
        time.sleep(1)
        return data[at : at + 4]

step = torch.compile(lambda x: x + 1, backend="eager")
for batch in torch.utils.data.DataLoader(Windows(), num_workers=12):
    step(batch)
"""


def test_many_loader_workers(verdict):
    trial = verdict(LOADERS, memory_limit="2G").trial
    assert trial.status == "pass", trial.reason
