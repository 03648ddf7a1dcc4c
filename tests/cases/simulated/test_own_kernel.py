"""A kernel library's test, with no torch.compile in it."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def double(source, target, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(target + at, 2 * tl.load(source + at))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_double():
    x = torch.randn(8, device="cuda")
    y = torch.empty_like(x)
    double[(1,)](x, y, N=8)
    torch.testing.assert_close(y, 2 * x)
