import pytest
import torch


@pytest.mark.parametrize("n", [4, 40])
def test_dark(n):
    p = (torch.arange(n) % 50 + 10).to(torch.uint8)
    f = lambda p: p.amin()
    assert torch.compile(f)(p) == f(p)
