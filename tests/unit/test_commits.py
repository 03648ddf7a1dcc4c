"""`--repo`, with real git and two made-up builds that fail if their `ir.py` says so."""

from pathlib import Path
from types import SimpleNamespace

import histories
import pytest

from compilecheck.diagnose.commits import CommitSearch
from compilecheck.diagnose.crossing import Seen
from compilecheck.diagnose.progress import Progress
from compilecheck.errors import UsageError
from compilecheck.report.searches import Transition
from compilecheck.search.carriers import Effect
from compilecheck.transplant.clone import Clone, Unreadable
from compilecheck.transplant.definitions import NEWER, OLDER
from compilecheck.transplant.wheels import Wheels

CLONE = Path("pytorch")
NIGHTLIES, RELEASES = ("2.99.0.dev20260501", "2.99.0.dev20260502"), ("2.98.0", "2.99.0")


def module(limit, number):
    return f"def limit():\n    return {limit}\n\n\n\n\ndef other():\n    return {number}\n"


class Builds:
    """In the place of a `Crossing`. With `in_library`, the newer one fails whatever its Python says."""

    def __init__(self, versions, built_from, texts, in_library=False):
        self.versions, self.in_library, self.trials = versions, in_library, 0
        self.session = SimpleNamespace(progress=Progress(), oracle=SimpleNamespace(width=2))
        places = [SimpleNamespace(environment=SimpleNamespace(git_version=each)) for each in built_from]
        self.sides = [SimpleNamespace(request=SimpleNamespace(place=place)) for place in places]
        self.wheels = Wheels(Path("older"), Path("newer"))
        for root, text in zip(self.wheels.roots, texts):
            root.mkdir()
            (root / "ir.py").write_text(text)

    def version(self, side):
        return self.versions[side]

    def run(self, overlays):
        self.trials += len(overlays)
        return [Seen(self._effect(laid.host, laid.overlay.files)) for laid in overlays]

    def _effect(self, host, files):
        if "raise" in files.get("utils.py", ""):
            return Effect.UNKNOWN
        fails = (
            host == NEWER if self.in_library else "return 9" in files.get("ir.py", self.wheels.text(host, "ir.py"))[:30]
        )
        return Effect.CARRIES if fails == (host == OLDER) else Effect.NONE


def history(culprit, broken=()):
    texts = [module(9 if number >= culprit else 8, number // 90) for number in range(201)]
    files = [
        {"torch/ir.py": text, "torch/utils.py": "raise" if n in broken else f"{n}"} for n, text in enumerate(texts)
    ]
    commits = histories.add_commits(CLONE, [(f"Change {n}", each) for n, each in enumerate(files)])
    return commits, (texts[0], texts[-1])


def search_with(builds):
    transition = Transition(before=builds.versions[0], after=builds.versions[1], change="broke")
    return CommitSearch(Clone(CLONE), builds, builds.wheels, transition), transition


def between_nightlies(culprit, broken=(), **options):
    commits, texts = history(culprit, broken)
    builds = Builds(NIGHTLIES, histories.add_nightlies(CLONE, [commits[0], commits[-1]]), texts, **options)
    search, transition = search_with(builds)
    before = histories.contents(CLONE)
    search.bisect(builds)
    assert histories.contents(CLONE) == before
    return transition, builds


@pytest.mark.parametrize("culprit", [1, 137])
def test_the_commit_is_found_past_others_that_do_not_import(culprit):
    transition, builds = between_nightlies(culprit, broken=[*range(60, 70), *range(95, 135), 150])
    assert (transition.commit.subject, transition.commit.held) == (f"Change {culprit}", "both")
    assert builds.trials < 30


def test_a_culprit_among_commits_that_do_not_import_is_found_by_reverting():
    transition, _ = between_nightlies(101, broken=range(99, 104))
    assert transition.commit.subject == "Change 101"


def test_no_commit_is_named_if_the_python_makes_no_difference():
    transition, builds = between_nightlies(100, in_library=True)
    assert transition.commit is None and "need a build" in transition.no_commit and builds.trials == 2


def test_between_releases_the_commit_is_the_one_that_edited_the_lines():
    commits, texts = history(77)
    for version, commit in zip(RELEASES, (commits[0], commits[-1])):
        histories.git(CLONE, "tag", f"v{version}", commit)
    builds = Builds(RELEASES, [None, None], texts)
    search, transition = search_with(builds)
    search.look_up([each for each in builds.wheels.changes_in("ir.py") if each.name == "limit"])
    assert (transition.commit.id, transition.commit.held) == (commits[77], "both")


def test_a_clone_that_lacks_a_build_says_what_to_fetch():
    builds = Builds(RELEASES, ["1" * 40, "2" * 40], history(77)[1])
    with pytest.raises(Unreadable, match="2.98.0 was built from. Run `git fetch --tags origin`"):
        search_with(builds)[0].look_up(builds.wheels.changes_in("ir.py"))


def test_another_folder_or_repository_is_refused():
    with pytest.raises(UsageError, match="cannot be read as a clone"):
        Clone(Path("missing"))
    histories.add_commits(CLONE, [("Start", {"main.py": ""})])
    with pytest.raises(UsageError, match="no folder called torch"):
        Clone(CLONE)
