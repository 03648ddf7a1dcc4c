"""Eager's results for one run of compiled code, in the several ways that judging it can need."""

import abc
import functools
from collections.abc import Sequence
from typing import Any

import torch

from compilecheck.worker.compare import eager_variants
from compilecheck.worker.compare.results import Results
from compilecheck.worker.compare.samples import Sample
from compilecheck.worker.compare.wobble import Wobble

_WOBBLES = 8


class Evidence(abc.ABC):
    """The costlier runs happen only when a difference needs them. One that cannot be made has no results.

    The rules see only this class, so every level is judged alike.
    """

    eager: Results
    is_about_a_call = False  # and so its results have names that the user knows

    def __init__(self, rounding: dict[Any, float], dtypes: Sequence[torch.dtype], of_gradients: bool) -> None:
        self.rounding = rounding  # by path and shape: eager's own error, as measured in earlier runs of the same code
        self.dtypes = dtypes  # those that the results may have been through
        self.of_gradients = of_gradients
        self.internal: set[str] = set()  # results that the program never sees, such as those saved for backward
        self.samples: dict[str, Sample] = {}  # for the results of which every run holds only some elements
        self.is_random = False  # another seed gives other results, and the compiled code may have had another
        self.drew_otherwise = False  # it is known to have had
        self.may_have_drawn_otherwise = False  # a difference is of the size that other numbers would make
        self.allowed_much = False  # a difference was accepted that is larger than plain rounding
        self.doubt: str | None = None  # about a difference that may or may not be a fault
        self._wobbles = [Wobble(seed) for seed in range(_WOBBLES)]

    @abc.abstractmethod
    def shown(self, path: str) -> str:
        """What the user calls a result."""

    @abc.abstractmethod
    def _attempt(self, mode: Any) -> Results:
        """A run under a dispatch mode."""

    @property
    @abc.abstractmethod
    def float64(self) -> Results: ...

    @property
    @abc.abstractmethod
    def reseeded(self) -> list[Results]:
        """The results with all random numbers changed, and with only those of library calls changed."""

    @property
    def by_torchs_formulas(self) -> Results:
        """A run in which `is_compiling()` is true for torch's own code. A graph never asks."""
        return Results()

    @property
    def wobbled_by_torchs_formulas(self) -> list[Results]:
        return []

    @functools.cached_property
    def wobbled(self) -> list[Results]:
        return list(filter(None, map(self._attempt, self._wobbles)))

    @functools.cached_property
    def with_other_ties(self) -> list[Results]:
        """Wobbled runs that also break ties at random. Empty if there is no tie."""
        if not self.wobbled or not any(each.met_a_tie for each in self._wobbles):
            return []
        return list(filter(None, (self._attempt(Wobble(seed, breaks_ties=True)) for seed in range(_WOBBLES))))

    @functools.cached_property
    def cut_to_tf32(self) -> Results:
        """Empty if no operator may use TF32."""
        if not self.wobbled or not any(each.met_tf32 for each in self._wobbles):
            return Results()
        return self._attempt(eager_variants.CutToTf32())

    @property
    def jumps(self) -> bool:
        """Whether these are gradients through an operator such as ReLU, which rounding can change abruptly."""
        return self.of_gradients and bool(self.wobbled) and any(each.met_a_kink for each in self._wobbles)

    @functools.cached_property
    def boldly_wobbled(self) -> list[Results]:
        return list(filter(None, (self._attempt(Wobble(_WOBBLES + seed, bold=True)) for seed in range(_WOBBLES))))

    @functools.cached_property
    def filled(self) -> list[Results]:
        """With uninitialised memory poisoned, and with it zeroed. Empty if none is allocated."""
        mode = eager_variants.Filled(poison=True)
        poisoned = self._attempt(mode)
        return [poisoned, self._attempt(eager_variants.Filled(poison=False))] if mode.used else []

    @functools.cached_property
    def selections(self) -> list[eager_variants.Selection]:
        mode = eager_variants.Selections()
        self._attempt(mode)
        return mode.found
