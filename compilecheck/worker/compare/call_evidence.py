"""The evidence that comes from replaying a call, or one of Dynamo's graphs, on copies of its state."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from compilecheck.worker.compare import claims, eager_variants, generators, lean_attention, memory, names
from compilecheck.worker.compare.draws import GraphDraws, OtherDraws
from compilecheck.worker.compare.evidence import Evidence
from compilecheck.worker.compare.replay import Call
from compilecheck.worker.compare.results import Results
from compilecheck.worker.compare.surroundings import CannotReplay
from compilecheck.worker.compare.wobble import Wobble
from compilecheck.worker.patches import Patches


class CallEvidence(Evidence):
    is_about_a_call = True

    def __init__(
        self, call: Call, rounding: dict[Any, float], cotangents: dict[str, torch.Tensor] | None = None
    ) -> None:
        super().__init__(rounding, list(call.autocast.values()), cotangents is not None)
        self.call, self.cotangents = call, cotangents
        self.eager = call.replay(call.expected, cotangents)
        # Where forward was right with the compiled code's numbers, backward has no others to blame.
        self.is_random = call.is_random and not (call.draws and self.of_gradients)
        self.drew_otherwise = call.drew_otherwise

    def shown(self, path: str) -> str:
        return names.shown(path, self.call)

    def drawing_as_compiled(self, state: generators.State, draws: Sequence[GraphDraws | None]) -> "CallEvidence":
        """Evidence with the random numbers of the compiled code, which left the generators in `state`.

        A library may choose another attention kernel when it sees that it is compiled, and so another dropout mask.
        """
        call = self.call
        if None in draws:
            raise CannotReplay("the random numbers of their kernels could not be repeated")
        call.draws = [each for each in draws if each and each.draws]
        if call.draws:
            with contextlib.suppress(OtherDraws):
                return CallEvidence(call, self.rounding)
            call.claim = claims.everywhere
            return CallEvidence(call, self.rounding)
        if not call.is_random or state == self.eager.random_state:
            return self
        self.drew_otherwise = call.drew_otherwise = state != self.as_if_compiled.random_state
        if call.drew_otherwise:
            return self
        call.claim = claims.everywhere
        return CallEvidence(call, self.rounding)

    def of_the_function(self) -> Results:
        """Where a reference gives `eager`. Memory that the function never writes may still hold the reference's."""
        with contextlib.suppress(Exception, CannotReplay):  # not every program runs under a dispatch mode
            return self.call.replay(self.call.function, self.cotangents, eager_variants.Filled(poison=True))
        return self.call.replay(self.call.function, self.cotangents)

    def _attempt(self, mode: Any, widen: bool = False, own_draws: bool = False) -> Results:
        return self._with_history(mode, widen, own_draws).without_history()

    def _with_history(self, mode: Any, widen: bool = False, own_draws: bool = False) -> Results:
        try:
            # Some operators compile even in eager mode, and Dynamo would remember meeting a mode.
            with torch.compiler.set_stance("force_eager"):
                return self.call.replay(self.call.expected, self.cotangents, mode, widen, own_draws)
        except (Exception, CannotReplay) as error:  # not every program runs in float64, or under a dispatch mode
            if memory.has_run_out(error):  # judging without this run would be judging too strictly
                raise
            return Results()

    @functools.cached_property
    def float64(self) -> Results:
        draws = eager_variants.Draws()
        dtypes: list[torch.dtype] = []
        if self.call.is_random:
            self._attempt(lean_attention.noting_dtypes(draws, dtypes))
        results = self._attempt(lean_attention.within(eager_variants.Float64(draws.found), dtypes), widen=True)
        # Higher-order operators, such as flex_attention, refuse a mode but take wide inputs.
        return results if results or self.call.is_random else self._attempt(None, widen=True)

    @functools.cached_property
    def reseeded(self) -> list[Results]:
        @contextlib.contextmanager
        def other_seed() -> Iterator[None]:
            torch.manual_seed((torch.initial_seed() + 1) % 2**63)
            yield

        runs = [] if self.eager.had_the_kernels_numbers else [self._attempt(other_seed(), own_draws=True)]
        if any(draw.state for graph in self.call.draws for draw in graph.draws):
            with Patches() as patches:
                patches.set(self.call, "draws", [graph.without_states() for graph in self.call.draws])
                runs.append(self._attempt(None))
        return runs

    @functools.cached_property
    def as_if_compiled(self) -> Results:
        """What this run changes, the program itself or the clock decides."""
        return self._attempt(claims.claiming(claims.everywhere)) or self._attempt(None)

    def _with_torchs_formulas(self, mode: Any) -> Results:
        claim = self.call.claim
        return self._attempt(claims.claiming(lambda asker: claims.in_torch(asker) or claim(asker), mode))

    @functools.cached_property
    def by_torchs_formulas(self) -> Results:
        return self._with_torchs_formulas(None)

    @functools.cached_property
    def wobbled_by_torchs_formulas(self) -> list[Results]:
        return list(filter(None, (self._with_torchs_formulas(Wobble(seed)) for seed in range(len(self._wobbles)))))

    @functools.cached_property
    def copying(self) -> Results:
        """A run in which every operator that may return either a view or a copy returns a copy."""
        return self._with_history(eager_variants.Copying())
