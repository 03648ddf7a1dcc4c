"""Reading the difference between two builds, and laying parts of one over the other, with tiny made-up ones."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import ROOT

from compilecheck.transplant import overlays
from compilecheck.transplant.definitions import NEWER, OLDER
from compilecheck.transplant.overlays import Overlay
from compilecheck.transplant.partners import Partners
from compilecheck.transplant.ranking import Clues, Ranking, Trace
from compilecheck.transplant.wheels import Wheels

BEFORE = """
LIMIT = 8

@register(aten.mm)
def _(x):
    return x

@register(aten.bmm)
def _(x):
    return x

class Kernel:
    def check(self, size):
        low = 0
        size += 0
        size += 0
        size += 0
        return low < size

    def name(self):
        return "kernel"
"""
AFTER = '''
from math import inf
LIMIT = 16

def clamp(size):
    return min(size, inf)

@register(aten.bmm)
def _(x):
    return x

class Kernel:
    def check(self, size):
        low = -1
        size += 0
        size += 0
        size += 0
        return low < clamp(size)

    def name(self) -> str:
        """Only its description is new."""
        return "kernel"
'''


def wheels_of(files):
    """From the pair of texts of each file."""
    roots = [Path(side, "torch").absolute() for side in ("older", "newer")]
    for name, texts in {"__init__.py": ("", ""), **files}.items():
        for root, text in zip(roots, texts):
            if text is not None:
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(textwrap.dedent(text))
    return Wheels(*roots)


@pytest.fixture
def wheels():
    return wheels_of({"cpp.py": (BEFORE, AFTER)})


def named(wheels, title, file="cpp.py"):
    return next(each for each in wheels.changes_in(file) if each.title == title)


def defined(wheels, host, changes):
    scope = {"register": lambda _: lambda function: function, "aten": type("aten", (), {"mm": 0, "bmm": 1})}
    exec(overlays.of_changes(wheels, host, Partners(wheels, host).with_helpers(changes)).files["cpp.py"], scope)
    return scope


def test_a_file_is_split_into_definitions(wheels):
    found = {each.title: (each.kind, *map(bool, each.pieces)) for each in wheels.changes_in("cpp.py")}
    assert found == {
        "LIMIT": ("value", True, True),
        "_": ("function", True, False),
        "Kernel.check": ("function", True, True),
        "Kernel.name": ("function", True, True),
        "inf": ("import", False, True),
        "clamp": ("function", False, True),
    }
    assert "-@register(aten.mm)" in named(wheels, "_").diff()
    assert named(wheels, "Kernel.name").is_cosmetic and not named(wheels, "Kernel.check").is_cosmetic


def test_a_definition_moves_with_the_new_names_that_it_uses_and_with_nothing_else(wheels):
    scope = defined(wheels, OLDER, [named(wheels, "Kernel.check")])
    assert scope["Kernel"]().check(0) and scope["LIMIT"] == 8
    scope = defined(wheels, NEWER, [named(wheels, "Kernel.check")])
    assert not scope["Kernel"]().check(0) and scope["LIMIT"] == 16


def test_one_hunk_moves_alone(wheels):
    check = named(wheels, "Kernel.check")
    first = check.cut_to(check.hunks[:1])
    scope = defined(wheels, OLDER, [first])
    assert scope["Kernel"]().check(0) and "clamp" not in scope
    assert [line for line in first.diff().splitlines() if line[0] != " "] == [
        "@@ -13,4 +13,4 @@",
        "-        low = 0",
        "+        low = -1",
    ]


def test_all_changes_together_give_the_other_file(wheels):
    for host in (OLDER, NEWER):
        text = overlays.of_changes(wheels, host, wheels.changes_in("cpp.py")).files["cpp.py"]
        assert [word for word in text.split() if word != "pass"] == wheels.text(1 - host, "cpp.py").split()


def test_an_error_names_the_missing_partner():
    wheels = wheels_of({"cpp.py": ("def f(a): ...\ndef g(): f(1)\n", "def f(a, b): ...\ndef g(): f(1, 2)\n")})
    f, g = wheels.changes_in("cpp.py")
    error = 'Traceback (most recent call last):\n  File "/env/torch/cpp.py", line 2, in g\n    f(1, 2)\n'
    error += "TypeError: f() takes 1 positional argument but 2 were given"
    partners = Partners(wheels, OLDER)
    assert partners.missing(error, [g]) == [f] and partners.suspects(error, [g]) == [g]


def test_a_renamed_field_blames_the_change_that_brought_it_and_asks_for_the_old_one_to_go():
    older = "@dataclass\nclass Extra:\n    device: int\ndef f(e): e.device\ndef g(): 1\n"
    wheels = wheels_of({"cpp.py": (older, older.replace("device", "device_index").replace("1", "2"))})
    f, g, old = (named(wheels, title) for title in ("f", "g", "Extra.device"))
    error = "TypeError: Extra.__init__() missing 1 required positional argument: 'device_index'"
    partners = Partners(wheels, OLDER)
    assert partners.suspects(error, [g, f]) == [f]
    assert partners.missing(error, partners.with_helpers([f])) == [old]


def test_an_edit_that_only_the_target_executes_ranks_first():
    older = "".join(f"def {name}():\n    return 1\n" for name in ("usual", "special", "unused"))
    wheels = wheels_of({"cpp.py": (older, older.replace("1", "2"))})
    clues = Clues([Trace({"cpp.py": {2, 4}})] * 2, [Trace({"cpp.py": {2}})] * 2)
    assert [each.name for each in Ranking(wheels, clues).best_first()] == ["special", "usual"]


def test_an_overlay_is_imported_in_place_of_the_installed_files_and_writes_nothing(tmp_path):
    reads = "TEXT = open(__file__.replace('ir.py', 'mm.jinja')).read()\n"
    wheels = wheels_of({"ir.py": ("", None), "mm.jinja": ("old", None), "lent.py": (None, "SIZE = 3")})
    files = {"ir.py": f"{reads}from torch.lent import SIZE\n", "mm.jinja": "new"}
    folder = Overlay(files, spare=str(wheels.roots[NEWER])).write(tmp_path / "overlays")
    program = (
        f"from compilecheck.worker import overlay; overlay.install({folder!r})\n"
        "from torch import ir; print(ir.TEXT, ir.SIZE, ir.__file__)"
    )
    variables = {"PYTHONPATH": os.pathsep.join([str(tmp_path / "older"), str(ROOT)])}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True, text=True)
    assert done.stdout.split() == ["new", "3", str(wheels.roots[OLDER] / "ir.py")], done.stderr
    assert [path.name.partition(".")[0] for path in tmp_path.rglob("*.pyc")] == ["__init__"]
