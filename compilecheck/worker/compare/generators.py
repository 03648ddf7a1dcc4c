"""Reads and sets the state of torch's default random generators."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

State = tuple[bytes, ...]  # of the CPU's generator, and then of each GPU's


def defaults() -> list[Any]:
    return [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch._C._DisableFuncTorch(), _disable_current_modes():
        yield


def state(instead: Any = None) -> State:
    """`instead` is a generator that stands for the default one of its device."""
    generators = [instead if instead is not None and each.device == instead.device else each for each in defaults()]
    with _unobserved():
        return tuple(bytes(each.get_state().tolist()) for each in generators)


def set_state(wanted: State) -> None:
    with _unobserved():
        for generator, own in zip(defaults(), wanted):
            generator.set_state(torch.frombuffer(bytearray(own), dtype=torch.uint8))


@contextlib.contextmanager
def at(wanted: State) -> Iterator[None]:
    """The generators are left as they were."""
    before = state()
    set_state(wanted)
    try:
        yield
    finally:
        set_state(before)
