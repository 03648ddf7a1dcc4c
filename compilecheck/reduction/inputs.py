"""Writes an expression for each input of a graph: made up, or with its real values."""

import math
from collections.abc import Sequence
from typing import Literal

from compilecheck.protocol.probes import Sketch

# "ordinary" numbers are the easiest to read. "alike" ones lie in the range of the real ones.
Likeness = Literal["ordinary", "alike"]


REAL = "# real values"  # marks a line that holds some of the user's data
_ORDINARY = ("0.5", "-1.5", "1.0", "2.5", "-0.3")


def made_up(
    value: Sketch, likeness: Likeness, real: bool, on_gpu: bool, grad_enabled: bool, odd: Sequence[str] = ()
) -> str:
    """With `real`, a small tensor is written out, and a constant or odd one keeps its numbers. `on_gpu`
    is for CPU tensors that stand for CUDA ones.

    `odd` names the kinds of odd value, such as infinities, that are mixed in if the real tensor has them.
    """
    if isinstance(value, list):
        return f"[{', '.join(made_up(each, likeness, real, on_gpu, grad_enabled, odd) for each in value)}]"
    if isinstance(value, str):
        return value
    shape, dtype = list(value.shape), value.dtype
    # Memory order matters to the compiler: make the tensor in that order, then permute it back.
    order = sorted(range(len(shape)), key=lambda axis: -value.strides[axis])
    if list(value.strides) == _dense_strides(shape) or 0 in value.strides or math.prod(shape) <= 1:
        order = list(range(len(shape)))
    keywords = "" if dtype == "torch.float32" else f", dtype={dtype}"
    keywords += ", device='cuda'" if value.on_gpu or on_gpu else ""
    size = str(tuple(shape[axis] for axis in order))
    low, high = value.low, value.high
    if real and value.values and math.prod(shape) and not odd:
        text = f"torch.tensor({value.values}{keywords})"
        if order != sorted(order):
            text += f".permute({', '.join(map(str, order))}).contiguous()"
    elif odd and value.odd:
        ordinary, unusual = list(value.ordinary), [value.odd[kind] for kind in odd if kind in value.odd]
        if not real:
            ordinary = [each if low < 0 else each.lstrip("-") for each in _ORDINARY]
            unusual = [_roughly(float(each)) for each in unusual]
        choices = ordinary + unusual
        text = f"torch.tensor([{', '.join(choices)}]{keywords})[torch.randint({len(choices)}, {size})]"
    elif "float" not in dtype and "complex" not in dtype:
        least, most = (int(each) if real else _round_bound(int(each)) for each in (low, high))
        text = f"torch.randint({min(least, most)}, {min(most + 1, 2**63 - 1)}, {size}{keywords})"
    elif likeness == "alike" and low == high:
        text = f"torch.full({size}, {repr(float(low)) if real else _roughly(low)}{keywords})"
    elif likeness == "alike":
        text = f"torch.empty({size}{keywords}).uniform_({low:.3g}, {high:.3g})"
    else:
        text = f"torch.{'rand' if low >= 0 and high > 0 else 'randn'}({size[1:-1].rstrip(',') or '()'}{keywords})"
    if order != sorted(order):
        text += f".permute({', '.join(str(order.index(axis)) for axis in range(len(order)))})"
    return f"{text}.requires_grad_()" if value.requires_grad and grad_enabled else text


def _roughly(number: float) -> str:
    """Only its magnitude. It is cut, and not rounded, so that the largest number of a dtype stays finite."""
    if not math.isfinite(number):
        return repr(number)
    mantissa, exponent = f"{number:.16e}".split("e")
    return repr(float(f"{mantissa.partition('.')[0]}e{exponent}"))


def _round_bound(number: int) -> int:
    """A large whole number may name someone. A small one, or the limit of a dtype, names nobody."""
    is_limit = abs(number).bit_count() == 1 or (number + 1).bit_count() == 1
    return number if abs(number) < 100 or is_limit else int(float(_roughly(number)))


def _dense_strides(shape: list[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
