import argparse
import os

import torch
import yaml

from .data.ds import Toy
from .models.net import Net


def main():
    ap = argparse.ArgumentParser()
    ap.add_argument("--config", required=True)
    with open(ap.parse_args().config) as file:
        c = yaml.safe_load(file)
    dl = torch.utils.data.DataLoader(Toy(c["seq"]), batch_size=c["batch"], shuffle=True, num_workers=c["workers"])
    net = Net(c)
    model = torch.compile(net)
    opt = torch.optim.AdamW(net.parameters(), 1e-3)
    for step, (x, y) in zip(range(c["steps"]), dl):
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        opt.step()
        opt.zero_grad()
        print(step, loss.item())
    os.makedirs(c["out"], exist_ok=True)
    torch.save(net.state_dict(), os.path.join(c["out"], "last.pt"))


if __name__ == "__main__":
    main()
