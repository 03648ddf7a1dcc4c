import json
from importlib.metadata import distribution
from pathlib import Path

from junitparser import JUnitXml
from package_index import nightly

SITE = str(distribution("torch").locate_file(""))
# A nightly that is the installed torch under another version, with a bug of our own if asked.
STAND_IN = """
import sys
from torch.version import __version__ as version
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
params = {{ n = [4, 16] }}
"""


def publish(index, age, bad=False):
    index.add_torch(nightly(age), STAND_IN.format(site=SITE, bad=bad), commit=str(age))
    commits = index.root / "repos/pytorch/pytorch/git/commits"
    commits.mkdir(parents=True, exist_ok=True)
    (commits / (str(age) * 40)).write_text(json.dumps({"message": f"nightly release ({'abcdefabcd'[age] * 40})"}))


def test_three_nights(index, cli, monkeypatch):
    monkeypatch.setenv("CXX", "/no/compiler")  # nothing here needs one, and each build would warm it up
    Path("layer.py").write_text(
        "import torch\nn = 16\ntorch.compile(torch.sin, backend='eager')(torch.arange(n * 1.0))"
    )
    Path("compilecheck.toml").write_text(SUITE.format(url=index.url))
    nothing = cli("nightly")
    assert nothing.code == 3 and "lists no CPU build of torch nightly" in nothing.text

    publish(index, 7)
    assert cli("nightly", "--update-baseline").code == 0
    accepted = Path("reports/baseline.json").read_text()

    index.add_torch(nightly(6), "raise ImportError('a broken build')")
    for age, bad in ((4, False), (3, True), (1, True)):
        publish(index, age, bad)
    second = cli("nightly", GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY="summary.md")
    report = json.loads(Path("reports/nightly.json").read_text())
    (broke,) = report["transitions"]
    assert second.code == 1 and f"{broke['after']}+cpu" == nightly(3) and broke["after"] in second.text
    assert broke["compare_url"].endswith(f"{'e' * 40}...{'d' * 40}")
    assert [(each["passing"], each["failing"]) for each in report["boundaries"]] == [(8, 9)]
    assert "::error file=layer.py,line=3,title=new%3A layer.py n=16" in second.out
    assert "1 result got worse" in Path("summary.md").read_text()
    assert JUnitXml.fromfile("reports/nightly.xml").failures == 1

    publish(index, 0)
    assert cli("nightly").code == 0 and Path("reports/baseline.json").read_text() == accepted
    assert [night["worse"] for night in json.loads(Path("reports/nightly.json").read_text())["history"]] == [0, 0, 1, 0]
