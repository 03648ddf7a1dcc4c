"""Is a bug report still true? Shows its programs before they run, and gives the answer once they have."""

import datetime
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from packaging.version import InvalidVersion, Version

from compilecheck import folders
from compilecheck.diagnose import classify
from compilecheck.diagnose.progress import Progress
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.report.ledger import Ledger
from compilecheck.report.model import Environment, Issue, IssueOutcome, PostedProgram, Trial
from compilecheck.report.result import Conclusion
from compilecheck.running import sealing
from compilecheck.running.oracle import Oracle
from compilecheck.running.placement import OLDEST_TORCH
from compilecheck.running.request import Request
from compilecheck.settings import Settings, command_line
from compilecheck.targets.posted.target import Posted
from compilecheck.verdicts import reproducing
from compilecheck.verdicts.catalogue import Catalogue

_NIGHTLIES_KEPT = datetime.timedelta(days=60)  # by PyTorch's index
_CANNOT_SEAL = (
    "This machine cannot keep a stranger's code from the network and from your files, which takes Landlock on "
    "Linux 6.2 or later."
)


@dataclass
class IssueAnswer:
    issue: Issue
    notes: list[str] = field(default_factory=list)
    next_command: str | None = None


class Question:
    """What one run asks about a report. Its `answer` is "cannot tell" until `settle` knows better."""

    def __init__(self, target: Posted, settings: Settings) -> None:
        self._target, self._posting, self._settings = target, target.posting, settings
        self.programs = {each.name: each for each in target.meant}
        posted = classify.in_text(self._posting.text)
        self.answer = IssueAnswer(Issue(torch=self._posting.torch, gpu=self._posting.card, posted=posted))

    def admit(self, progress: Progress, record_in: str | None) -> None:
        """Shows the programs, and settles how they may run here."""
        settings, seal = self._settings, self._target.seal
        if not self.programs:
            raise NoVerdict(f"No program was found in {self._posting.name}, so nothing was run.")
        if (settings.in_place or settings.writable) and not settings.trust:
            raise UsageError("A report's code is kept from your files. To let it write there, also add --trust.")
        folders.writable_cache()
        for each in self.programs.values():
            folders.write_atomically(each.path, each.text)
            progress.program("\n".join(self._introduction(each)), each.text)
        assert seal
        if settings.trust:
            seal = None
        elif settings.ray or sealing.is_possible():  # a node of Ray's that cannot seal runs nothing
            progress.notice("A stranger wrote this, so it runs without the network, your files and your secrets.")
            seal = replace(seal, writable=(record_in,) if record_in else ())
        elif progress.agrees(f"{_CANNOT_SEAL} Run it all the same?"):
            seal = None
        else:
            raise NoVerdict(f"Nothing was run. {_CANNOT_SEAL} If you have read the code and trust it, add --trust.")
        self.programs = {name: replace(each, seal=seal) for name, each in self.programs.items()}

    def _introduction(self, target: Posted) -> Iterator[str]:
        program = self._posting.programs[target.number - 1]
        yield f"{target.name} will run as {target.path}"
        if program.added:
            yield f"Added: {'; '.join(program.added)}"
        if program.left_out:
            yield f"Left out, because it is not valid Python: {'; '.join(program.left_out)}"

    def _outcome_of(self, trial: Trial, ledger: Ledger) -> IssueOutcome:
        outcome = reproducing.outcome_of(trial, ledger.failure_of(trial), self.answer.issue.posted, self._posting.text)
        is_partial = self._posting.programs[self.programs[trial.target].number - 1].left_out
        return "cannot tell" if outcome == "does not reproduce" and (is_partial or self._unmeasured(trial)) else outcome

    def _unmeasured(self, trial: Trial) -> reproducing.Unmeasured | None:
        if trial.status != "pass":
            return None
        return reproducing.unmeasured(trial, self.answer.issue.posted, self._posting.text, self._settings.flags())

    def most_telling(self, oracle: Oracle, requests: Iterable[Request]) -> Request:
        """For a command that follows one failure: the first that reproduces, or else the first that fails."""
        verdicts = []
        for verdict in map(oracle.ask, requests):
            if self._outcome_of(verdict.trial, oracle.ledger) == "reproduces":
                return verdict.request
            verdicts.append(verdict)
        return next((each for each in verdicts if each.trial.failed), verdicts[0]).request

    def conclusion(self, action: str, found: Conclusion) -> Conclusion:
        """What the exit code goes by. `check` asks about today's torch, even if it has tried older ones."""
        issue = self.answer.issue
        if issue.programs and issue.outcome == "cannot tell" and found == "nothing":
            return "unknown"
        return "nothing" if action == "check" and issue.outcome == "does not reproduce" else found

    def settle(self, ledger: Ledger) -> None:
        """From the trials of the programs as they were posted. Of several builds, the newest decides."""
        issue, places = self.answer.issue, ledger.environments
        trials = {(each.target, each.environment): each for each in ledger.trials if self._is_as_posted(each)}
        if not trials:
            return
        newest = max((places[place] for _, place in trials), key=lambda each: _version(each.torch) or Version("0"))
        issue.environment = newest.id
        for name, target in self.programs.items():
            if trial := trials.get((name, newest.id)):
                added = self._posting.programs[target.number - 1].added
                outcome = self._outcome_of(trial, ledger)
                issue.programs.append(PostedProgram(target=name, source=target.text, added=added, outcome=outcome))
        unrun = [name for name in self.programs if (name, newest.id) not in trials]
        outcomes: list[IssueOutcome] = [each.outcome for each in issue.programs]
        issue.outcome = reproducing.overall([*outcomes, "cannot tell"] if unrun else outcomes)
        if unrun:
            self.answer.notes.append(f"Not run: {', '.join(unrun)}. Name one as the target to run it.")
        if issue.outcome == "does not reproduce" and (system := self._posting.other_system):
            self.answer.notes.append(f"The reporter ran {system}, so a bug that needs it would not show here.")
        if issue.outcome == "does not reproduce" and len(places) == 1:
            self._suggest_build(newest)
        elif issue.outcome == "cannot tell" and (
            complaint := next(filter(None, map(self._unmeasured, trials.values())), None)
        ):
            self.answer.notes.append(f"The report seems to be about {complaint.subject}, which a pass does not cover.")
            if complaint.option:
                self._suggest_check([*self._settings.flags(), complaint.option, complaint.value])

    def _is_as_posted(self, trial: Trial) -> bool:
        target = self.programs.get(trial.target)
        return bool(target and trial.variation is None and not target.changed(trial.params))

    def _suggest_build(self, here: Environment) -> None:
        """The reporter's own if it can still be had, and otherwise the nearest that may show the bug."""
        catalogue, theirs = Catalogue(), _version(self._posting.torch)
        entries = (catalogue.named(each.known.name) for each in self.answer.issue.posted if each.known)
        build = next((each.seen_on for each in entries if each and each.seen_on), None)
        if theirs and theirs.release[:2] < OLDEST_TORCH:
            build = build or "{}.{}.0".format(*OLDEST_TORCH)
            self.answer.notes.append(f"The reporter's torch {theirs} is older than any that compilecheck can run.")
        elif theirs and (day := _day_of(theirs)) and datetime.date.today() - day < _NIGHTLIES_KEPT:
            build = day.isoformat()
        elif theirs and theirs.is_prerelease:
            build = build or theirs.base_version
            self.answer.notes.append(f"The reporter's build is not on PyTorch's index, so {build} stands in for it.")
        elif theirs:
            build = f"{theirs.major}.{theirs.minor}.{theirs.micro}"
        if build and build != here.public_torch:
            self._suggest_check(replace(self._settings, torch=build, python=None).flags())

    def _suggest_check(self, flags: list[str]) -> None:
        name = self._target.name if self._target.is_chosen else self._posting.name
        self.answer.next_command = command_line(["check", *replace(self._target, name=name).command_words(flags)])


def _version(text: str | None) -> Version | None:
    try:
        return Version((text or "").partition("+")[0])
    except InvalidVersion:
        return None


def _day_of(nightly: Version) -> datetime.date | None:
    try:
        return datetime.datetime.strptime(str(nightly.dev), "%Y%m%d").date()
    except ValueError:
        return None
