"""What makes the difference between two torch builds: some definitions, another package, or compiled code."""

import contextlib
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from compilecheck.diagnose import recorded
from compilecheck.diagnose.commits import CommitSearch
from compilecheck.diagnose.crossing import Crossing, Laid, held
from compilecheck.diagnose.definitions import Carrier, DefinitionSearch
from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.session import Session
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.protocol.answers import Installed
from compilecheck.protocol.jobs import Identify
from compilecheck.report.searches import Definition, Package, Transition
from compilecheck.running import placement
from compilecheck.running.budget import OutOfBudget
from compilecheck.running.request import Request, Verdict
from compilecheck.search import carriers
from compilecheck.search.answers import Answer
from compilecheck.search.carriers import Effect, Tried
from compilecheck.settings import Settings
from compilecheck.targets.target import Target
from compilecheck.transplant.clone import Clone, Unreadable
from compilecheck.transplant.definitions import NEWER, OLDER
from compilecheck.transplant.overlays import Overlay
from compilecheck.transplant.wheels import Wheels
from compilecheck.verdicts import limits
from compilecheck.verdicts.answers import answer_of


def name_change(
    session: Session,
    target: Target,
    params: dict[str, list[Any]],
    transition: Transition,
    clone: Clone | None = None,
    settings: Settings | None = None,
) -> None:
    """Fills in a transition that a search over versions has found, as the answers come."""
    settings = replace(settings or session.settings, python=None)
    if settings.ray:
        transition.unexplained = "the search needs both builds on this machine, so it does not run with --ray"
        return
    session.progress.found(f"{transition.change} in {transition.after}")
    transition.unexplained = "the search was cut off"
    with session.step("the search for the change", None), contextlib.ExitStack() as warm:
        try:
            builds = (replace(settings, torch=version) for version in (transition.before, transition.after))
            places = [warm.enter_context(session.places.on(target, build)) for build in builds]
            older, newer = session.oracle.ask_all(Request(known, at, known.point(params)) for known, at in places)
            explain(session, (older, newer), transition, clone)
        except (NoVerdict, UsageError) as error:  # the transition itself still stands
            transition.unexplained = transition.unexplained and str(error)


def explain(session: Session, sides: tuple[Verdict, Verdict], transition: Transition, clone: Clone | None) -> None:
    """Both verdicts' places must be open."""
    failures = [side.failure for side in sides if side.failure]
    if not failures or any(each.kind == "timeout" or each.id in limits.BY_THE_CLOCK for each in failures):
        transition.unexplained = "the builds differ in time or memory, which is too noisy for single trials to follow"
        return
    started = time.monotonic()
    wheels = Wheels(*(_root(session, side) for side in sides))
    with tempfile.TemporaryDirectory(prefix="compilecheck-") as folder, contextlib.ExitStack() as warm:
        older, newer = (_able_to_read(side, folder, *(str(root.parent) for root in wheels.roots)) for side in sides)
        for side in (older, newer):
            warm.enter_context(session.runner.keeping_warm(side.request.place.spec))
        difference = _Difference(Crossing(session, (older, newer), Path(folder)), wheels, transition, clone)
        try:
            transition.unexplained = difference.find()
        except OutOfBudget:
            transition.unexplained = transition.unexplained and "the budget ran out"
            if clone and not transition.commit:
                transition.no_commit = "the budget ran out"
            raise
        finally:
            transition.search_trials = sum(each.trials for each in difference.crossings)
            transition.search_seconds = round(time.monotonic() - started, 1)


def _root(session: Session, side: Verdict) -> Path:
    return Path(placement.ask(session.runner, side.request.place.spec.python, Identify(), Installed).location).parent


def _why_none(search: DefinitionSearch) -> str:
    if not search.candidates:
        return "the target uses no Python of torch's that has changed, and no experiment showed what else it is"
    open_ones = "; the others could not be moved, or were not reached" if search.cleared < search.candidates else ""
    return (
        f"of {search.candidates} changed definitions that the target may use, {search.cleared} had no effect{open_ones}"
    )


def _able_to_read(side: Verdict, *folders: str) -> Verdict:
    """A worker that is sealed for a stranger's code would see neither the overlays nor the other build."""
    place = side.request.place
    if not (seal := place.spec.seal):
        return side
    spec = replace(place.spec, seal=replace(seal, readable=(*seal.readable, *folders)))
    return replace(side, request=replace(side.request, place=replace(place, spec=spec)))


class _Difference:
    def __init__(self, program: Crossing, wheels: Wheels, transition: Transition, clone: Clone | None) -> None:
        self._program, self._wheels, self._transition = program, wheels, transition
        self._session = program.session
        self._commits = CommitSearch(clone, program, wheels, transition) if clone else None
        self.crossings = [program]

    def find(self) -> str | None:
        """Returns why there is no answer, if there is none."""
        steps = self._steps_on(self._recording() or self._program.sides)
        may_be_python = True
        if self._commits and self._commits.is_between_nightlies:
            with self._reading_the_clone():
                may_be_python = self._commits.bisect(steps)
        if may_be_python:
            return self._find_definitions(steps)
        return None if self._lies_elsewhere() else "it lies outside torch's Python, and no experiment showed where"

    def _find_definitions(self, steps: Crossing) -> str | None:
        """The cheap and likely experiments come first."""
        self._session.progress.step(f"tracing torch {self._transition.before} and {self._transition.after}")
        search = DefinitionSearch(steps, self._program, self._wheels)
        self._session.progress.step(f"transplanting {search.candidates} changed definitions")
        carrier = search.take_turns(1)
        if not carrier and search.missed_the_program and steps.sides != self._program.sides:
            return self._find_definitions(self._steps_on(self._program.sides))
        if not (carrier or self._transition.commit) and self._lies_elsewhere():
            return None
        if not (carrier := carrier or search.take_turns(2)):
            return _why_none(search)
        self._record(carrier)
        if self._commits and not (self._transition.commit or self._transition.suspect_commits):
            with self._reading_the_clone():
                self._commits.look_up(carrier.changes)
        return None

    def _lies_elsewhere(self) -> bool:
        return self._blames_packages() or self._blames_compiled_code()

    @contextlib.contextmanager
    def _reading_the_clone(self) -> Iterator[None]:
        try:
            yield
        except Unreadable as error:
            self._transition.no_commit = f"the clone cannot tell: {error}"

    def _steps_on(self, sides: tuple[Verdict, Verdict]) -> Crossing:
        self.crossings.append(Crossing(self._session, sides, self._program.folder, in_full=False))
        return self.crossings[-1]

    def _recording(self) -> tuple[Verdict, Verdict] | None:
        """The two verdicts of the failure's recording, if it tells the builds apart as the program does."""
        sides = self._program.sides
        if len(self._program.failures) != 1:
            return None
        failing = OLDER if sides[OLDER].failure else NEWER
        found = Finding(sides[failing].request, self._program.failures[0])
        if (stand_in := recorded.subject(self._session, found)) is found:
            return None
        own = stand_in.request.varied("the recording").unlisted()
        specs = (replace(side.request.place, spec=side.request.place.spec.for_recordings) for side in sides)
        places = [replace(place, settings=own.place.settings) for place in specs]
        older, newer = self._session.oracle.ask_all(replace(own, place=place) for place in places)
        verdicts = older, newer
        fails = answer_of(verdicts[failing].trial, found.failure) is Answer.SAME
        return verdicts if fails and answer_of(verdicts[1 - failing].trial, found.failure) is Answer.PASS else None

    def _record(self, carrier: Carrier) -> None:
        self._transition.held, self._transition.unexplained = held(carrier.hosts), None
        self._transition.definitions = [
            Definition(
                file=change.file,
                name=change.title,
                diff=change.diff(),
                both_ways=len(carrier.hosts) == 2,
                helper=change in carrier.helpers,
            )
            for change in [*carrier.changes, *carrier.helpers]
        ]

    def _blames_packages(self) -> bool:
        """Each build runs with the other's Triton, and whatever else differs beside torch."""
        names = list(self._wheels.packages)
        if not names:
            return False
        self._session.progress.step(f"exchanging {', '.join(names)}")
        directions = [_Borrowing(self._program, self._wheels, host) for host in (OLDER, NEWER)]
        for direction in directions:
            if found := carriers.CarrierSearch(direction, deque([names])).next_carrier(len(names) + 1):
                self._transition.held = held([e.host for e in directions if e.ask(found).effect is Effect.CARRIES])
                versions = self._wheels.packages
                self._transition.packages = [
                    Package(name=name, before=versions[name][OLDER], after=versions[name][NEWER]) for name in found
                ]
                return True
        return False

    def _blames_compiled_code(self) -> bool:
        """Each build's libraries run under all else of the other. Across releases, that seldom imports."""
        self._session.progress.step("exchanging all of torch's Python")
        effects = [seen.effect for seen in self._program.run([self._crossed(host) for host in (OLDER, NEWER)])]
        self._transition.in_compiled_code = Effect.NONE in effects and Effect.CARRIES not in effects
        return self._transition.in_compiled_code

    def _crossed(self, host: int) -> Laid:
        wheels, donor = self._wheels, 1 - host
        files = {file: wheels.text(donor, file) or "" for file in wheels.differing_sources(donor)}
        return Laid(host, Overlay(files, packages=dict.fromkeys(wheels.packages, str(wheels.roots[donor].parent))))


class _Borrowing:
    """The `Problem` of a search for packages: one build, which imports some from beside the other."""

    def __init__(self, crossing: Crossing, wheels: Wheels, host: int) -> None:
        self.host, self.trials = host, 0
        self._crossing, self._site = crossing, str(wheels.roots[1 - host].parent)
        self._effects: dict[frozenset[str], Effect] = {}

    def ask(self, chosen: Sequence[str], upcoming: Iterable[Sequence[str]] = ()) -> Tried[str]:
        if frozenset(chosen) not in self._effects:
            self.trials += 1
            (seen,) = self._crossing.run([Laid(self.host, Overlay(packages=dict.fromkeys(chosen, self._site)))])
            self._effects[frozenset(chosen)] = seen.effect
        return Tried(self._effects[frozenset(chosen)])
