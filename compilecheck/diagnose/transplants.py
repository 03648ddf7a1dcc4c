"""Turns the sets of changed definitions that a search asks about into trials."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from compilecheck.diagnose.crossing import Crossing, Laid, Seen
from compilecheck.protocol.transplants import NotGrafted
from compilecheck.search.carriers import Effect, Tried
from compilecheck.transplant import overlays
from compilecheck.transplant.definitions import Changed, Hunk
from compilecheck.transplant.partners import Partners
from compilecheck.transplant.ranking import Ranking
from compilecheck.transplant.wheels import Wheels


class Transplants:
    """The `Problem` of a search for definitions: one build, into which those of the other are put."""

    def __init__(self, crossing: Crossing, wheels: Wheels, ranking: Ranking, host: int) -> None:
        self.host, self.partners = host, Partners(wheels, host)
        self.trials = 0
        self._crossing, self._wheels, self._ranking = crossing, wheels, ranking
        self._tried: dict[frozenset[Changed], Tried[Changed]] = {}
        self._not_grafted: set[Changed] = set()

    def ask(self, chosen: Sequence[Changed], upcoming: Iterable[Sequence[Changed]] = ()) -> Tried[Changed]:
        if not self._is_well_formed(chosen):
            return Tried(Effect.UNKNOWN)
        while frozenset(chosen) not in self._tried:
            # A guess must not keep a quick trial waiting for a slow one.
            is_slow = self.needs_import(chosen)
            guesses = (each for each in upcoming if self._is_open(each) and is_slow == self.needs_import(each))
            sets = [chosen, *itertools.islice(guesses, self._crossing.session.oracle.width - 1)]
            self.trials += 1
            for each, seen in zip(sets, self._crossing.run([self.laid(each) for each in sets])):
                self._learn(each, seen)
        return self._tried[frozenset(chosen)]

    def needs_import(self, chosen: Sequence[Changed]) -> bool:
        return any(self._ranking.acts_at_import(each) or each.whole() in self._not_grafted for each in chosen)

    def laid(self, chosen: Sequence[Changed], from_the_start: bool = False) -> Laid:
        changes = self._with_helpers(chosen)
        overlay = overlays.of_changes(self._wheels, self.host, changes)
        if from_the_start or self.needs_import(chosen):
            return Laid(self.host, overlay)
        return Laid(self.host, overlay, [overlays.graft_of(each, self.host) for each in changes if each.kind != "file"])

    def _with_helpers(self, chosen: Sequence[Changed]) -> list[Changed]:
        """Files come last, so that any other change has the position of its graft."""
        return sorted(self.partners.with_helpers(chosen), key=lambda each: each.kind == "file")

    def _is_well_formed(self, chosen: Sequence[Changed]) -> bool:
        return all(overlays.is_well_formed(each, self.host) for each in chosen)

    def _is_open(self, chosen: Sequence[Changed]) -> bool:
        return frozenset(chosen) not in self._tried and self._is_well_formed(chosen)

    def _learn(self, chosen: Sequence[Changed], seen: Seen) -> None:
        changes = self._with_helpers(chosen)
        refused = {changes[each.position] for each in seen.verdict.attempt.all(NotGrafted)} if seen.verdict else set()
        if not refused:
            hints = self.partners.missing(seen.error, changes), self.partners.suspects(seen.error, chosen)
            self._tried[frozenset(chosen)] = Tried(seen.effect, *hints)
            return
        # It is no verdict on them. The set stays open, and is tried again in a new interpreter.
        self._not_grafted.update(each.whole() for each in chosen if refused & set(self.partners.with_helpers([each])))


Part = tuple[Changed, Hunk]


@dataclass
class Hunks:
    """The `Problem` of trimming definitions. A set of hunks has to carry the difference in each of these directions."""

    directions: Sequence[Transplants]
    kept_whole: Sequence[Changed]
    most: int  # trials, after which nothing more is dropped
    trials: int = 0

    def changes(self, parts: Sequence[Part]) -> list[Changed]:
        hunks = defaultdict(list)
        for change, hunk in parts:
            hunks[change].append(hunk)
        cut = [each if len(own) == len(each.hunks) else each.cut_to(own) for each, own in hunks.items()]
        return [*cut, *self.kept_whole]

    def ask(self, chosen: Sequence[Part], upcoming: Iterable[Sequence[Part]] = ()) -> Tried[Part]:
        following = [self.changes(each) for each in upcoming]
        for direction in self.directions:
            if self.trials >= self.most:
                return Tried(Effect.UNKNOWN)
            before = direction.trials
            effect = direction.ask(self.changes(chosen), following).effect
            self.trials += direction.trials - before
            if effect is not Effect.CARRIES:
                return Tried(effect)
        return Tried(Effect.CARRIES)
