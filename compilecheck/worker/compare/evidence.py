"""Eager's results for one call, in the several ways that judging it can need."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from compilecheck.worker.compare import eager_variants
from compilecheck.worker.compare.replay import Call
from compilecheck.worker.compare.results import Results
from compilecheck.worker.compare.surroundings import CannotReplay
from compilecheck.worker.compare.wobble import Wobble

_WOBBLES = 8


class Evidence:
    """The costlier runs happen only when a difference needs them. One that cannot be made has no results."""

    def __init__(self, call: Call, cotangents: dict[str, torch.Tensor] | None = None) -> None:
        self.call, self.cotangents = call, cotangents
        self.eager = call.replay(call.expected, cotangents)
        self._wobbles = [Wobble(seed) for seed in range(_WOBBLES)]

    def drawing_as_compiled(self, state: list[list[int]]) -> "Evidence":
        """Evidence with the random numbers of the compiled call, which left the generators in `state`.

        A library may choose another attention kernel when it sees that it is compiled, and so another dropout mask.
        """
        if state == self.eager.random_state:
            return self
        self.call.claims_to_compile = state == self.as_if_compiled.random_state
        self.call.drew_otherwise = not self.call.claims_to_compile
        return self if self.call.drew_otherwise else Evidence(self.call)

    def _attempt(self, mode: Any, widen: bool = False) -> Results:
        try:
            # Some operators compile even in eager mode, and Dynamo would remember meeting a mode.
            with torch.compiler.set_stance("force_eager"):
                return self.call.replay(self.call.expected, self.cotangents, mode, widen)
        except (Exception, CannotReplay):  # not every program runs in float64, or under a dispatch mode
            return Results()

    @functools.cached_property
    def float64(self) -> Results:
        draws = eager_variants.Draws()
        if self.call.is_random:
            self._attempt(draws)
        results = self._attempt(eager_variants.Float64(draws.found), widen=True)
        # Higher-order operators, such as flex_attention, refuse a mode but take wide inputs.
        return results if results or self.call.is_random else self._attempt(None, widen=True)

    @functools.cached_property
    def wobbled(self) -> list[Results]:
        return list(filter(None, map(self._attempt, self._wobbles)))

    @property
    def jumps(self) -> bool:
        """Whether these are gradients through an operator such as ReLU, which rounding can change abruptly."""
        return self.cotangents is not None and bool(self.wobbled) and any(each.met_a_kink for each in self._wobbles)

    @functools.cached_property
    def boldly_wobbled(self) -> list[Results]:
        return list(filter(None, (self._attempt(Wobble(_WOBBLES + seed, bold=True)) for seed in range(_WOBBLES))))

    @functools.cached_property
    def filled(self) -> list[Results]:
        """With uninitialised memory poisoned, and with it zeroed. Empty if the call allocates none."""
        mode = eager_variants.Filled(poison=True)
        poisoned = self._attempt(mode)
        return [poisoned, self._attempt(eager_variants.Filled(poison=False))] if mode.used else []

    @functools.cached_property
    def selections(self) -> list[eager_variants.Selection]:
        mode = eager_variants.Selections()
        self._attempt(mode)
        return mode.found

    @functools.cached_property
    def reseeded(self) -> Results:
        """The results under other random numbers."""

        @contextlib.contextmanager
        def other_seed() -> Iterator[None]:
            torch.manual_seed((torch.initial_seed() + 1) % 2**63)
            yield

        return self._attempt(other_seed())

    @functools.cached_property
    def as_if_compiled(self) -> Results:
        """A later run, in which `is_compiling()` is true. What it changes, the program itself or the clock decides."""
        return self._attempt(eager_variants.claiming_to_compile()) or self._attempt(None)

    @functools.cached_property
    def wobbled_as_if_compiled(self) -> list[Results]:
        runs = (self._attempt(eager_variants.claiming_to_compile(Wobble(seed))) for seed in range(_WOBBLES))
        return list(filter(None, runs))

    @functools.cached_property
    def copying(self) -> Results:
        """A run in which every operator that may return either a view or a copy returns a copy."""
        return self._attempt(eager_variants.Copying())
