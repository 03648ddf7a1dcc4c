import sys

import torch


@torch.compile
def normalise(x):
    return x / x.norm()


@torch.compile
def score(x, weight):
    hidden = normalise(x).tanh() * weight
    if hidden.sum().item() > 0:
        hidden = -hidden
    print("half way")
    return hidden, hidden.exp().sum(), float(hidden.detach().max())


def main():
    weight = torch.tensor(1.5, requires_grad=True)
    for length in (5, 9):
        hidden, total, _ = score(torch.rand(length, requires_grad=True) * 2, weight)
        (total + hidden.sum()).backward()
    return 0


if __name__ == "__main__":
    sys.exit(main())
