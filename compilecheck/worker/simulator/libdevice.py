"""CUDA's mathematical library, which the interpreter lacks."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from compilecheck.worker.simulator.blocks import Array, through_torch
from compilecheck.worker.simulator.errors import CannotSimulate


def fma(x: Array, y: Array, z: Array) -> Array:
    wide = np.float64 if x.itemsize < 8 else np.longdouble  # so that the product is not rounded first
    return x.astype(wide) * y + z


def rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x)


def _round_away(x: Array) -> Array:
    return np.where(np.abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))


def _ilogb(x: Array) -> Array:
    special = np.where(np.isinf(x), 2**31 - 1, -(2**31))
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, special)


_SAME_NAME = (
    "cbrt ceil copysign cos cosh exp exp2 expm1 floor fmax fmin fmod hypot isinf isnan ldexp log log10 log1p log2 "
    "nextafter rint signbit sin sinh sqrt tan tanh trunc"
)
_SPECIAL = {name: name for name in ("erf", "erfc", "erfcx", "erfinv")} | {
    "lgamma": "gammaln",
    "normcdf": "ndtr",
    "normcdfinv": "ndtri",
    "cyl_bessel_i0": "i0",
    "cyl_bessel_i1": "i1",
    **{name: f"bessel_{name}" for name in ("j0", "j1", "y0", "y1")},
}
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    **{name: through_torch(getattr(torch.special, theirs)) for name, theirs in _SPECIAL.items()},
    **dict.fromkeys(("abs", "llabs", "fabs"), np.abs),
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("round", "llround"), _round_away),
    **dict.fromkeys(("finite", "isfinite"), np.isfinite),
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("fmul_rn", "dmul_rn"), np.multiply),
    **dict.fromkeys(("fadd_rn", "dadd_rn"), np.add),
    **dict.fromkeys(("fsub_rn", "dsub_rn"), np.subtract),
    **dict.fromkeys(("fdiv_rn", "ddiv_rn", "fdivide"), np.divide),
    **dict.fromkeys(("fsqrt_rn", "dsqrt_rn"), np.sqrt),
    **dict.fromkeys(("fma", "fma_rn", "fmaf_rn"), fma),
    "exp10": functools.partial(np.power, 10),
    "scalbn": np.ldexp,
    "rsqrt": rsqrt,
    "ilogb": _ilogb,
}


def function(symbol: str) -> Any:
    """A symbol such as __nv_fast_expf: a last f or d gives the type, and `fast` only gives up precision."""
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    found = _FUNCTIONS.get(name) or (_FUNCTIONS.get(name[:-1]) if name.endswith(("f", "d")) else None)
    if not found or not symbol.startswith("__nv_"):
        raise CannotSimulate(f"the simulator lacks the library function {symbol}")
    return found
