import torch

from compilecheck import Case, Param, scenario


@scenario(device="cuda", known="split-scan-reduction")
def scan_reduce(
    device: str,
    dim: int = Param(8193, sweep=[1024, 8192, 8193, 16384], range=(1, 65536)),
    batch: int = Param(2, range=(1, 1024)),
    reduction: str = Param("argmax", sweep=["argmax", "amax"]),
) -> Case:
    """A cumulative sum followed by a reduction over the same dimension."""
    reduce = getattr(torch, reduction)
    return Case(lambda x: reduce(x.cumsum(1), dim=1), torch.randn(batch, dim, device=device))
