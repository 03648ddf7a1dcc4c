import torch

from compilecheck import Case, Param, scenario


def decayed_sum(tokens: torch.Tensor, rates: torch.Tensor) -> torch.Tensor:
    weights = rates.expand_as(tokens).cumprod(dim=1)
    return (tokens * weights).sum()


@scenario(device="cuda", timeout=60, known="split-scan-broadcast")
def retention(
    device: str,
    seq_len: int = Param(8193, sweep=[16, 128, 129, 8193], range=(1, 16384)),
    batch: int = Param(2, range=(1, 64)),
    width: int = Param(64, range=(1, 512)),
) -> Case:
    """A learnable decay for each channel, compounded over a sequence."""
    tokens = torch.randn(batch, seq_len, width, device=device, requires_grad=True)
    rates = 1 - 0.01 * torch.rand(width, device=device)
    return Case(decayed_sum, tokens, rates.requires_grad_(), backward=True)
