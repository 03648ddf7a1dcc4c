import json
from importlib.metadata import distribution
from pathlib import Path

import pytest
from junitparser import JUnitXml
from package_index import nightly

SITE = str(distribution("torch").locate_file(""))
# A nightly that is the installed torch under another version, with a bug of our own if asked.
STAND_IN = """
import sys
from torch.version import __version__ as version
__version__ = version
if not sys.flags.isolated:  # the check after an install asks only for the version
    sys.path.insert(0, {site!r})
    del sys.modules["torch"], sys.modules["torch.version"]
    import torch
    torch.__version__ = type(torch.__version__)(version)
    real = torch.compile
    if {bad}:
        torch.compile = lambda fn, **options: lambda x: real(fn, **options)(x) + (len(x) > 8)
"""
SUITE = """
torch = ["nightly"]
index = "{url}"

[[targets]]
target = "layer.py"
"""


def publish(index, age, bad=False):
    index.add_torch(nightly(age), STAND_IN.format(site=SITE, bad=bad), commit=str(age))
    commits = index.root / "repos/pytorch/pytorch/git/commits"
    commits.mkdir(parents=True, exist_ok=True)
    (commits / (str(age) * 40)).write_text(json.dumps({"message": f"nightly release ({'abcdefabcd'[age] * 40})"}))


@pytest.fixture(autouse=True)
def suite(index, monkeypatch):
    monkeypatch.setenv("CXX", "/no/compiler")  # nothing here needs one, and each build would warm it up
    Path("compilecheck.toml").write_text(SUITE.format(url=index.url))


def last_night():
    return json.loads(Path("reports/nightly.json").read_text())


def test_a_new_failure_is_traced_to_its_nightly_past_a_broken_one(index, cli):
    Path("layer.py").write_text("import torch\ntorch.compile(torch.sin, backend='eager')(torch.tensor(range(9)))")
    nothing = cli("nightly")
    assert nothing.code == 3 and "lists no CPU build of torch nightly" in nothing.text

    publish(index, 4)
    assert cli("nightly", "--update-baseline").code == 0
    index.add_torch(nightly(3), "raise ImportError('a broken build')")
    publish(index, 2, bad=True)
    second = cli("nightly", GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY="summary.md")
    (broke,) = last_night()["transitions"]
    assert second.code == 1 and broke["after"] in second.text
    assert [f"{each}+cpu" for each in (broke["before"], *broke["untested"], broke["after"])] == [
        nightly(age) for age in (4, 3, 2)
    ]
    assert not broke["definitions"] and "no change named" in second.text  # the stand-in's bug is in none of torch's
    assert broke["compare_url"].endswith(f"{'e' * 40}...{'c' * 40}")
    assert "::error file=layer.py,line=2,title=new%3A layer.py" in second.out
    assert "1 result got worse" in Path("summary.md").read_text()
    assert JUnitXml.fromfile("reports/nightly.xml").failures == 1
    assert [night["worse"] for night in last_night()["history"]] == [0, 0, 1]


@pytest.mark.long
def test_a_failure_comes_between_two_nights_at_some_sizes_and_goes_again(index, cli):
    Path("layer.py").write_text("import torch\nn = 16\ntorch.compile(torch.sin, backend='eager')(torch.ones(n))")
    publish(index, 7)
    assert cli("nightly", "--update-baseline").code == 0
    accepted = Path("reports/baseline.json").read_text()

    for age, bad in ((4, False), (3, True), (1, True)):
        publish(index, age, bad)
    assert cli("nightly").code == 1
    assert [f"{each['after']}+cpu" for each in last_night()["transitions"]] == [nightly(3)]
    assert [(each["passing"], each["failing"]) for each in last_night()["boundaries"]] == [(8, 9)]

    publish(index, 0)
    assert cli("nightly").code == 0 and Path("reports/baseline.json").read_text() == accepted
