import torch

from compilecheck import Case, Param, scenario


@scenario(device="cuda", timeout=60, known="split-scan-reduction")
def cumprod(
    device: str,
    dim: int = Param(8193, sweep=[16, 1024, 8192, 8193], range=(1, 65536)),
    batch: int = Param(2, range=(1, 1024)),
    dtype: str = Param("float32", sweep=["float32", "float64"]),
    op: str = Param("cumprod", sweep=["cumprod", "cumsum"]),
    direction: str = Param("backward", sweep=["forward", "backward"]),
) -> Case:
    """A cumulative product along a long dimension; cumsum is the control."""
    scan = getattr(torch, op)
    backward = {"forward": False, "backward": True}[direction]
    # Factors near one: a running product of plain normal samples soon underflows to zero.
    x = 1 + 0.01 * torch.randn(batch, dim, dtype=getattr(torch, dtype), device=device)
    return Case(lambda x: scan(x, dim=1).sum(), x.requires_grad_(backward), backward=backward)
