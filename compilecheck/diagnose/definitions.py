"""Finds the changed definitions that carry the difference between two torch builds, and checks them both ways."""

import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from compilecheck.diagnose import clues
from compilecheck.diagnose.crossing import Crossing, Laid
from compilecheck.diagnose.transplants import Hunks, Transplants
from compilecheck.search import carriers
from compilecheck.search.carriers import CarrierSearch, Effect
from compilecheck.transplant.definitions import NEWER, OLDER, Changed
from compilecheck.transplant.overlays import Overlay
from compilecheck.transplant.ranking import Ranking, is_registered
from compilecheck.transplant.wheels import Wheels

_TURN = 12  # trials in one direction, before the other has its turn
_TRIMMING = 14  # trials for dropping hunks
_GROUPS_FOR_THE_OTHER_WAY = 3  # that are added to an answer that holds only one way
_FIRST_GROUP, _LARGEST_GROUP = 8, 48
_CLEAR_LEAD = 3  # points of a score


@dataclass(frozen=True)
class Carrier:
    changes: list[Changed]
    helpers: list[Changed]  # what they use, and only one of the builds has
    hosts: list[int]  # the builds that they were seen to turn into the other


class DefinitionSearch:
    """It searches on `steps`, which may be a recording, and holds each answer against the `program` itself."""

    def __init__(self, steps: Crossing, program: Crossing, wheels: Wheels) -> None:
        self._program = program
        self._ranking = Ranking(wheels, clues.gather(steps))
        # Curing the failing build comes first: a pass cannot be mistaken, and a failure's words change with the build.
        hosts = (OLDER, NEWER) if steps.sides[OLDER].failure else (NEWER, OLDER)
        self._into = {host: Transplants(steps, wheels, self._ranking, host) for host in hosts}
        self._groups = self._grouped(self._candidates())
        self._searches = {host: CarrierSearch(self._into[host], deque(self._groups)) for host in hosts}
        self.missed_the_program = False  # an answer for the recording was none for the program

    @property
    def candidates(self) -> int:
        return sum(map(len, self._groups))

    @property
    def cleared(self) -> int:
        """How many of them were seen to have no effect."""
        return len({change for search in self._searches.values() for change in search.cleared})

    def take_turns(self, turns: int) -> Carrier | None:
        for host in [*self._searches] * turns:
            if found := self._searches[host].next_carrier(_TURN):
                if carrier := self._checked(self._refined(host, found)):
                    return carrier
                self.missed_the_program = True
        return None

    def _candidates(self) -> dict[Changed, float]:
        """With their scores. A helper moves with what uses it, and speaks for that."""
        ranked = self._ranking.best_first()
        helpers = {each: [h for into in self._into.values() for h in into.partners.helpers_of(each)] for each in ranked}
        used = {helper for own in helpers.values() for helper in own}

        def acts_alone(change: Changed) -> bool:
            if all(change.pieces) or change.kind == "statement" or is_registered(change):
                return True
            return bool(change.owners) and change not in used

        return {
            each: max([self._ranking.score(each), *(self._ranking.score(helper) - 1 for helper in helpers[each])])
            for each in filter(acts_alone, ranked)
        }

    def _grouped(self, scores: dict[Changed, float]) -> list[list[Changed]]:
        """What makes a trial slow is kept apart from what does not: a new interpreter, and a header."""
        kinds: dict[tuple[bool, bool], list[Changed]] = {}
        for change in sorted(scores, key=lambda each: -scores[each]):
            kinds.setdefault((self._ranking.acts_at_import(change), change.is_header), []).append(change)
        rated = []
        for kind, ranked in kinds.items():
            # Each change in a group may break it, so a clear favourite goes without the unlikely ones.
            leaders = [each for each in ranked[:_FIRST_GROUP] if scores[each] > scores[ranked[0]] - _CLEAR_LEAD]
            groups = [leaders, *carriers.in_groups(ranked[len(leaders) :], _FIRST_GROUP, _LARGEST_GROUP)]
            rated += [(scores[group[0]] - any(kind), group) for group in groups]
        return [group for _, group in sorted(rated, key=lambda each: -each[0])]

    def _refined(self, host: int, found: list[Changed]) -> list[Changed]:
        """As few hunks as will do, and if it can be had, a set that holds the other way too."""
        here, there = self._into[host], self._into[1 - host]
        if _carries(there, found):
            return self._trimmed(found, here, there)
        trimmed = self._trimmed(found, here)
        if _carries(there, trimmed):
            return trimmed
        more = self._completed(trimmed, there)
        whole = {each.whole() for each in trimmed}
        for changes in (more, [*trimmed, *(each for each in more if each.whole() not in whole)]) if more else ():
            changes, tried = carriers.mended(here, changes)  # a partner may bring more than was asked of it
            if tried.effect is Effect.CARRIES and _carries(there, changes):
                return self._trimmed(changes, here, there)
        return trimmed

    def _completed(self, changes: list[Changed], direction: Transplants) -> list[Changed]:
        """In the other direction, the changes may need a partner, or be only a part of the difference."""
        whole = {each.whole() for each in changes}
        for group in [[], *self._groups[:_GROUPS_FOR_THE_OTHER_WAY]]:
            chosen, tried = carriers.mended(direction, [*changes, *(each for each in group if each not in whole)])
            if tried.effect is Effect.CARRIES:
                return carriers.smallest(direction, chosen, likeliest=changes[0])
            if tried.effect is Effect.UNKNOWN and not group:
                break
        return []

    def _trimmed(self, changes: Sequence[Changed], *directions: Transplants) -> list[Changed]:
        """One function often holds several changes."""
        divisible = [each for each in changes if all(each.pieces) and len(each.hunks) > 1]
        hunks = Hunks(directions, [each for each in changes if each not in divisible], _TRIMMING)
        # The best hunk of each comes first, since each of them needs at least one.
        ranked = ([(change, hunk) for hunk in self._ranking.likely_hunks(change)] for change in divisible)
        parts = [part for row in itertools.zip_longest(*ranked) for part in row if part]
        return hunks.changes(carriers.smallest(hunks, parts, likeliest=parts[0]) if parts else [])

    def _checked(self, changes: list[Changed]) -> Carrier | None:
        """On the program itself, in new interpreters that import the changed source, and with no shortcut."""
        seen = self._program.run([self._into[each].laid(changes, from_the_start=True) for each in (OLDER, NEWER)])
        hosts = [each for each in (OLDER, NEWER) if seen[each].effect is Effect.CARRIES]
        # With only one way to go by, the cause might be the new interpreter.
        if not hosts or (
            len(hosts) == 1 and self._program.run([Laid(hosts[0], Overlay())])[0].effect is not Effect.NONE
        ):
            return None
        needed = (change for each in hosts for change in self._into[each].partners.with_helpers(changes))
        helpers = [each for each in dict.fromkeys(needed) if each not in changes and each.kind != "import"]
        return Carrier(changes, helpers, hosts)


def _carries(direction: Transplants, changes: Sequence[Changed]) -> bool:
    return direction.ask(changes).effect is Effect.CARRIES
