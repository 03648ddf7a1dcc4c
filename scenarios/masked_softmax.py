import torch

from compilecheck import Case, Param, scenario


def attend(scores: torch.Tensor) -> torch.Tensor:
    positions = torch.arange(scores.shape[0])
    penalty = torch.full(scores.shape, -1e4)
    penalty[positions.unsqueeze(0), positions.unsqueeze(1)] = 0
    return torch.softmax(scores + penalty, dim=-1)


@scenario(known="outer-loop-fusion-read")
def masked_softmax(tokens: int = Param(32, sweep=[4, 7, 8, 32], range=(1, 128))) -> Case:
    """A softmax under a mask built by indexing: a crash on CPU from a certain size up."""
    return Case(attend, torch.randn(tokens, tokens))
