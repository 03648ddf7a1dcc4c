import torch

from compilecheck import Case, Param, scenario


@scenario
def byte_min(
    length: int = Param(100, sweep=[4, 7, 8, 100], range=(1, 256)),
    dtype: str = Param("uint8", sweep=["uint8", "int32"]),
) -> Case:
    """The minimum of unsigned bytes: a wrong value on CPU; int32 is the control."""
    return Case(torch.amin, torch.randint(10, 100, (length,), dtype=getattr(torch, dtype)))
