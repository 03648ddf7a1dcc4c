"""Operator samples a minute with one fresh `python` for each, to hold against `sweep ops`."""

import time
from typing import Any

import baselines

_SAMPLE = """
import torch
from compilecheck.worker.samples import operators, variations
case = operators.case({op!r}, {dtype!r}, {sample}, "cpu")
case = variations.vary(case, {variation!r}, {stretch}, {axis}, {backward})
result = torch.compile(case.fn, **case.compile_options)(*case.inputs)
outputs = [each for each in torch.utils._pytree.tree_leaves(result) if getattr(each, "requires_grad", False)]
if case.backward:
    torch.autograd.backward(outputs, [torch.randn_like(each) for each in outputs])
"""


def plain_per_minute(plain: baselines.Plain, points: list[dict[str, Any]], jobs: int) -> float:
    """To its advantage, it compares nothing and confirms no failure."""
    started = time.monotonic()
    plain.sweep([_SAMPLE.format(**point) for point in points], jobs)
    return 60 * len(points) / (time.monotonic() - started)
