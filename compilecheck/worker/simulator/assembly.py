"""Inline assembly of one PTX instruction, with which kernels ask for a card's quick forms of common functions."""

import re
from collections.abc import Callable

import numpy as np

from compilecheck.worker.simulator.blocks import Array
from compilecheck.worker.simulator.errors import CannotSimulate
from compilecheck.worker.simulator.libdevice import rsqrt

_INSTRUCTION = re.compile(r"\s*(\w+)\.approx(?:\.ftz)?\.f32\s+\$0\s*,\s*\$1\s*;\s*")
_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": np.tanh,
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
    "rsqrt": rsqrt,
}


def function(text: str) -> Callable[[Array], Array]:
    found = _INSTRUCTION.fullmatch(text)
    if not found or found[1] not in _FUNCTIONS:
        raise CannotSimulate("the simulator lacks this inline assembly")
    return _FUNCTIONS[found[1]]
