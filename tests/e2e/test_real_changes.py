"""`make versions`: the change between real torch builds, and the commit in a history made from their difference."""

import re
import shutil
import sysconfig
from pathlib import Path

import histories
import pytest
from package_index import nightly
from support import pinned

from compilecheck.builds import environments
from compilecheck.builds.index import Index
from compilecheck.transplant import overlays
from compilecheck.transplant.definitions import NEWER, OLDER
from compilecheck.transplant.wheels import Wheels

pytestmark = [pytest.mark.long, pinned]

SITE = Path(sysconfig.get_path("purelib"))
FIXED_IN, FIX = "_inductor/codegen/simd.py", "SIMDScheduling.can_fuse"
PLANTED = 137
DO_NOT_IMPORT = (range(60, 72), range(96, 104), range(131, 135))
# The target runs none of these, so their functions may change in any order.
BYSTANDERS = ("optim/*.py", "_inductor/codegen/cpp*.py", "_inductor/codegen/*/*.py", "distributed/*/*.py")


def commits_between(wheels):
    """200 commits of real edits, one function each. One is the fix for split scans, and some leave torch broken."""
    files = [file for pattern in BYSTANDERS for file in wheels.matching(pattern)]
    functions = (each for file in files for each in wheels.changes_in(file) if each.kind == "function")
    edits = [each for each in functions if all(each.pieces) and len({head(each, side) for side in (OLDER, NEWER)}) == 1]
    edits.insert(PLANTED - 1, next(each for each in wheels.changes_in(FIXED_IN) if each.title == FIX))
    assert len(edits) >= 200
    for number, edit in enumerate(edits[:200], 1):
        so_far = [each for each in edits[:number] if each.file == edit.file]
        texts = dict(overlays.of_changes(wheels, OLDER, so_far).files)
        is_broken = any(number in stretch for stretch in DO_NOT_IMPORT)
        texts["_tensor.py"] = wheels.text(OLDER, "_tensor.py") + "from torch import not_landed_yet\n" * is_broken
        yield f"Change {edit.title}", {f"torch/{file}": text for file, text in texts.items()}


def head(function, side):
    """What runs when the function is defined."""
    piece = function.pieces[side]
    return piece.lines[: piece.node.body[0].lineno - piece.first]


def publish(index, folder, age, commit, files):
    """A nightly whose wheel only points at links to the installed torch, among which these files are new."""
    version = nightly(age, "cu130")
    shutil.copytree(SITE / "torch", folder / "torch", copy_function=lambda real, link: Path(link).symlink_to(real))
    for entry in SITE.iterdir():
        if not re.match(r"torch($|-)", entry.name):
            (folder / entry.name).symlink_to(entry)
    stamp = f"__version__ = {version!r}\ngit_version = {commit!r}\n"
    for name, text in (files | {"torch/version.py": (SITE / "torch/version.py").read_text() + stamp}).items():
        (folder / name).unlink()
        (folder / name).write_text(text)
    # A build without a folder called triton would be given one. The real package is imported in spite of this one.
    index.add("cu130", "torch", version, {"nightly.pth": f"{folder}\n", "triton/empty": ""})
    return version.partition("+")[0]


@pytest.fixture(scope="module")
def commits():
    """The first holds the installed torch. This comes before `index`, which takes the place of the real one."""
    with environments.using(Index(None, True, True).resolve("2.13.0"), (), True, print) as python:
        wheels = Wheels(SITE / "torch", next(Path(python).parents[1].glob("lib/*/site-packages/torch")))
        made = list(commits_between(wheels))
    return [("Start", {name: (SITE / name).read_text() for _, files in made for name in files}), *made]


def test_the_planted_commit_is_named_among_200(commits, index, cli, tmp_path):
    clone = tmp_path / "pytorch"
    ids = histories.add_commits(clone, commits)
    built_from = histories.add_nightlies(clone, [ids[0], ids[-1]])
    last_files = {name: text for _, files in commits for name, text in files.items()}
    older = publish(index, tmp_path / "older", 2, built_from[OLDER], {})
    newer = publish(index, tmp_path / "newer", 1, built_from[NEWER], last_files)
    before = histories.contents(clone)
    words = ["--versions", f"{older}:{newer}", "--index", index.url, "--repo", clone, "--json", "-"]
    run = cli("bisect", "scan_reduce", "--gpu-profile", "h100", *words, COMPILECHECK_CACHE=str(tmp_path / "cache"))
    (found,) = run.report["transitions"]
    assert found["commit"] == {"id": ids[PLANTED], "subject": f"Change {FIX}", "held": "both"}
    assert [each["name"] for each in found["definitions"]] == [FIX]
    assert histories.contents(clone) == before
