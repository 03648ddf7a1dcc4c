"""Ends the program once it has made the calls that `--calls` asks for."""

import gc
import sys
import time
from collections.abc import Sequence
from typing import Any

import torch

from compilecheck.protocol.jobs import Job
from compilecheck.protocol.outcomes import Finished
from compilecheck.worker import channel
from compilecheck.worker.compare.tallies import Tallies
from compilecheck.worker.compare.turns import in_backward_pass
from compilecheck.worker.devices.base import Device

_MOST_SECONDS = 120  # of waiting for a first backward pass


class EarlyEnd:
    """A run that is going to train often evaluates first. It goes on to its first backward pass."""

    def __init__(self, job: Job, device: Device, tallies: Tallies) -> None:
        self._calls, self._device, self._tallies = job.calls, device, tallies
        self._may_train = job.may_train
        self._has_parameters = self._has_other_leaves = self._ran_backward = False
        self._deadline: float | None = None

    def note_inputs(self, inputs: Sequence[Any]) -> None:
        """Those of a graph's first run."""
        for each in inputs:
            if isinstance(each, torch.Tensor) and each.requires_grad:
                self._has_parameters |= isinstance(each, torch.nn.Parameter)
                self._has_other_leaves |= not isinstance(each, torch.nn.Parameter)

    def after_backward(self) -> None:
        """Of a pass that went through compiled code."""
        self._ran_backward = True
        self.before_call()

    def before_call(self) -> None:
        made = self._tallies.now.calls
        if not self._calls or made < self._calls or in_backward_pass():
            return
        if self._may_train and (self._has_parameters or self._has_other_leaves) and not self._ran_backward:
            if self._deadline is None:
                will_train = self._has_other_leaves or _has_optimiser()
                self._deadline = time.monotonic() + (_MOST_SECONDS if will_train else 0)
            if time.monotonic() < self._deadline:
                return
            channel.warn("training was not checked: --calls ended the program before any backward pass")
        channel.not_compared(f"whatever follows call {made}, where --calls ended the program")
        self._device.leave()
        sys.stdout.flush()
        channel.finish(Finished())


def _has_optimiser() -> bool:
    return any(issubclass(type(each), torch.optim.Optimizer) for each in gc.get_objects())
