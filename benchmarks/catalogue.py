"""Shows which of the catalogue's bugs in single operators this torch has. It needs only torch.

Run it with each release, and write those that show a bug into the entry's `affects`.
"""

import sys
from collections.abc import Callable
from math import inf, nan
from typing import Any

import torch
import torch.nn.functional as F

aten = torch.ops.aten
Example = tuple[Callable[..., Any], list[Any]]


def numbers(*values: Any, **options: Any) -> Any:
    return torch.tensor(values, **options)


def differentiable(*shape: int) -> Any:
    return torch.rand(shape, requires_grad=True)


STATIC: dict[str, Example] = {
    "multi-margin-loss-nan": (F.multi_margin_loss, [numbers([1.0, nan, 2.0]), numbers(0)]),
    "softmax-backward-infinity": (
        lambda grad, y: torch._softmax_backward_data(grad, y, 0, torch.float32),
        [numbers(1.0, 2.0, 3.0), numbers(inf, 0.5, 0.25)],
    ),
    "linear-interpolation-infinity": (
        lambda x: F.interpolate(x, size=(5, 5), mode="bilinear"),
        [numbers([[[inf, 1.0], [2.0, 3.0]]])],
    ),
    "floor-division-underflow": (lambda a, b: torch.div(a, b, rounding_mode="floor"), [numbers(-1e-30), numbers(1e30)]),
    "variance-nan": (torch.var_mean, [numbers(3e38, -3e38, 3e38, 1.0).repeat(8)]),
    "grid-sample-infinity": (
        lambda x, grid: F.grid_sample(x, grid, "nearest", "reflection", False),
        [torch.rand(1, 1, 3, 3), numbers([[[inf, 0.0], [0.0, -inf]]])],
    ),
    "any-empty-bytes": (lambda x: x.any(0), [torch.zeros(0, 3, dtype=torch.uint8)]),
    "byte-argmin": (torch.argmin, [torch.arange(100, 0, -1, dtype=torch.uint8)]),
    "adaptive-max-pool-nan-index": (
        lambda x: F.adaptive_max_pool2d(x, 2, True),
        [numbers([[nan, nan, 1.0], [nan, nan, 2.0], [3.0, 4.0, nan]])],
    ),
    "smooth-l1-empty": (F.smooth_l1_loss, [differentiable(0), torch.rand(0)]),
    "avg-pool-single-padding": (lambda x: F.avg_pool2d(x, 2, 2, (1,)), [differentiable(1, 1, 4, 4)]),
}
DYNAMIC: dict[str, Example] = {
    "combinations-dynamic": (torch.combinations, [torch.rand(4)]),
    "masked-index-dynamic-fill": (
        lambda x, mask, index, fill: aten._unsafe_masked_index(x, mask, [index], fill),
        [torch.rand(5), numbers(True, False, True), numbers(0, 1, 2), 3],
    ),
    "cov-dynamic": (lambda x, weights: torch.cov(x, fweights=weights), [torch.rand(2, 3), numbers(1, 2, 3)]),
}


def symptom(function: Callable[..., Any], inputs: list[Any], dynamic: bool) -> str:
    def run(each: Callable[..., Any]) -> Any:
        result = each(*inputs)
        return torch.autograd.grad(result.sum(), inputs[0]) if inputs[0].requires_grad else result

    eager = run(function)
    torch.compiler.reset()
    try:
        compiled = run(torch.compile(lambda *args: function(*args), dynamic=dynamic))
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    try:
        torch.testing.assert_close(compiled, eager, equal_nan=True)
    except AssertionError:
        return f"compiled {compiled}, eager {eager}"
    return "not shown"


if __name__ == "__main__":
    print(torch.__version__)
    for name, example in (STATIC | DYNAMIC).items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            print(f"{name}: {' '.join(symptom(*example, name in DYNAMIC).split())[:300]}", flush=True)
