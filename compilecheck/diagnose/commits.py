"""`--repo`: from two builds to the commit, by laying what each commit changed over a wheel."""

import contextlib
import functools
import json
import os
import re
import urllib.request
from collections.abc import Sequence

from compilecheck.diagnose.crossing import Crossing, Laid, held
from compilecheck.report.searches import Commit, Transition
from compilecheck.search import history
from compilecheck.search.carriers import Effect
from compilecheck.transplant.clone import Clone, Unreadable
from compilecheck.transplant.definitions import NEWER, OLDER, Changed
from compilecheck.transplant.overlays import Overlay
from compilecheck.transplant.wheels import Wheels

_MOST_SKIPPED = 24
_MOST_REVERTED = 12


class CommitSearch:
    """Each method fills in the transition, and raises `Unreadable` if the clone lacks what it needs."""

    def __init__(self, clone: Clone, program: Crossing, wheels: Wheels, transition: Transition) -> None:
        self._clone, self._program, self._wheels, self._transition = clone, program, wheels, transition
        self._headers = set(wheels.headers_of(""))

    @property
    def is_between_nightlies(self) -> bool:
        return all(".dev" in self._program.version(side) for side in (OLDER, NEWER))

    @functools.cached_property
    def _ends(self) -> tuple[str, str]:
        return self._built_from(OLDER), self._built_from(NEWER)

    def _built_from(self, side: int) -> str:
        version = self._program.version(side)
        own = self._program.sides[side].request.place.environment.git_version
        is_nightly = ".dev" in version
        if commit := self._clone.find(own, None if is_nightly else f"v{version}"):
            return self._clone.source_of_nightly(commit) if is_nightly else commit
        if commit := self._clone.find(commit_on_main(own) if own and is_nightly else None):
            return commit
        fetch = "git fetch origin main nightly" if is_nightly else "git fetch --tags origin"
        raise Unreadable(f"it lacks the commit that torch {version} was built from. Run `{fetch}` in it")

    def bisect(self, steps: Crossing) -> bool:
        """Returns whether the culprit may be among the files that need no build."""
        progress = steps.session.progress
        commits = [self._ends[OLDER], *self._clone.between(*self._ends, self._headers)]
        progress.step("exchanging the Python of the two nightlies")
        crossed = [seen.effect for seen in steps.run([self._at(self._ends[1 - host], host) for host in (OLDER, NEWER)])]
        if Effect.NONE in crossed and Effect.CARRIES not in crossed:
            self._transition.no_commit = "none that changes Python makes the difference, and the others need a build"
            return False
        hosts = [host for host in (OLDER, NEWER) if crossed[host] is not Effect.NONE]
        progress.step(f"bisecting {len(commits) - 1} commits")

        def probe(positions: list[int]) -> list[Effect]:
            nearest = [hosts[-1] if 2 * position > len(commits) else hosts[0] for position in positions]
            effects = self._effects(steps, [commits[position] for position in positions], nearest)
            if Effect.UNKNOWN not in crossed or len(hosts) == 1:
                return effects
            # The libraries differ in what they offer to Python, so the other wheel's may suit a commit.
            return [
                self._effects(steps, [commits[position]], [1 - host])[0] if effect is Effect.UNKNOWN else effect
                for position, host, effect in zip(positions, nearest, effects)
            ]

        low, high = history.narrow(probe, len(commits) - 1, steps.session.oracle.width, _MOST_SKIPPED)
        suspects = commits[low + 1 : high + 1]
        if not self._name_one(suspects) and len(suspects) == 1 and Effect.CARRIES in crossed:
            self._transition.commit, self._transition.suspect_commits = self._record(suspects[0]), []
        return True

    def _at(self, commit: str, host: int) -> Laid:
        """A wheel's libraries under the files of a commit."""
        files = {
            file: self._clone.text(commit, file)
            for file in self._clone.differing(self._ends[host], commit, self._headers)
        }
        return Laid(host, Overlay({file: text for file, text in files.items() if text is not None}))

    def _effects(self, steps: Crossing, commits: Sequence[str], hosts: Sequence[int]) -> list[Effect]:
        """As seen from the older build: on the newer one's wheel, a commit that changes nothing has the difference."""
        turned = {Effect.CARRIES: Effect.NONE, Effect.NONE: Effect.CARRIES, Effect.UNKNOWN: Effect.UNKNOWN}
        seen = steps.run([self._at(commit, host) for commit, host in zip(commits, hosts)])
        return [each.effect if host == OLDER else turned[each.effect] for each, host in zip(seen, hosts)]

    def look_up(self, changes: Sequence[Changed]) -> None:
        """The commits that edited the lines which make the difference."""
        self._program.session.progress.step("looking for the commits that edited those lines")
        found = []
        for change in changes:
            last = len(self._wheels.lines(NEWER, change.file))
            spans = [(max(1, first), min(stop, last)) for first, stop in _edited_spans(change)]
            found += self._clone.touching(*self._ends, change.file, spans)
        if not found:
            self._transition.no_commit = "none between the two builds edited those lines"
        self._name_one(list(dict.fromkeys(found)))

    def _name_one(self, suspects: list[str]) -> bool:
        """The first that makes the difference by itself, reverted on the newer wheel or added to the older."""
        self._transition.suspect_commits = [self._record(each) for each in suspects]
        for commit in suspects[:_MOST_REVERTED]:
            self._program.session.progress.step(f"reverting {commit[:12]}")
            overlays = [laid for host in (OLDER, NEWER) if (laid := self._moved(commit, host))]
            seen = self._program.run(overlays)
            if hosts := [laid.host for laid, each in zip(overlays, seen) if each.effect is Effect.CARRIES]:
                self._transition.commit, self._transition.suspect_commits = self._record(commit, hosts), []
                return True
        return False

    def _moved(self, commit: str, host: int) -> Laid | None:
        """One commit alone, added to the older wheel or reverted on the newer. None if later edits are in the way."""
        start, end = (f"{commit}^", commit) if host == OLDER else (commit, f"{commit}^")
        files = {}
        for file in self._clone.differing(start, end, self._headers):
            own, before, after = (
                self._wheels.text(host, file),
                self._clone.text(start, file),
                self._clone.text(end, file),
            )
            if after is None or (own is None and before is not None):  # an overlay removes no file
                continue
            if (merged := after if own is None else self._clone.merged(own, before or "", after)) is None:
                return None
            files[file] = merged
        return Laid(host, Overlay(files)) if files else None

    def _record(self, commit: str, hosts: Sequence[int] = ()) -> Commit:
        return Commit(id=commit, subject=self._clone.subject(commit), held=held(hosts) if hosts else None)


def _edited_spans(change: Changed) -> list[tuple[int, int]]:
    """In the newer file. Lines that are gone lay between two that are there."""
    piece = change.pieces[NEWER]
    if piece is None:
        return [(change.anchor, change.anchor + 3)]
    spans = [(piece.first + hunk.newer.start, piece.first + hunk.newer.stop - 1) for hunk in change.hunks]
    return [(min(span), max(span)) for span in spans]


def commit_on_main(nightly_commit: str) -> str | None:
    """A nightly is built from a commit on its own branch, whose subject names the commit on main."""
    api = os.environ.get("GITHUB_API_URL", "https://api.github.com")
    url = f"{api}/repos/pytorch/pytorch/git/commits/{nightly_commit}"
    with contextlib.suppress(OSError, ValueError, KeyError), urllib.request.urlopen(url, timeout=10) as page:
        if found := re.search(r"\b[0-9a-f]{40}\b", json.load(page)["message"].partition("\n")[0]):
            return found[0]
    return None
