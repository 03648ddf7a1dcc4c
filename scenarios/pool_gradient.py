import torch

from compilecheck import Case, Param, scenario


@scenario
def pool_gradient(
    length: int = Param(14, sweep=[12, 13, 14, 15], range=(3, 128)), ceil_mode: bool = Param(True, sweep=[True, False])
) -> Case:
    """Average pooling with a partial last window: a wrong gradient on CPU."""
    pool = torch.nn.AvgPool1d(3, ceil_mode=ceil_mode)
    return Case(pool, torch.randn(1, 2, length, requires_grad=True), backward=True)
