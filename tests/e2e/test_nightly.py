import contextlib
import json
import sysconfig
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from junitparser import JUnitXml
from package_index import nightly
from support import ROOT

from compilecheck import UsageError
from compilecheck.suite import baseline, config
from compilecheck.suite.baseline import Baseline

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
    index.add_torch(nightly(age), STAND_IN.format(site=sysconfig.get_path("purelib"), bad=bad), commit=str(age))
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
    assert nothing.code == 3 and "lists no torch nightly" in nothing.text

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


@pytest.mark.parametrize(
    ("before", "after", "change", "code"),
    [
        ("pass", "pass", None, 0),
        ("pass", "aa", "new", 1),
        (None, "aa", "new", 1),
        ("aa", "aa", "known", 0),
        ("aa", "pass", "fixed", 0),
        ("aa", "bb", "changed signature", 1),
        ("pass", "flaky aa", "flaky", 1),
        ("aa", "flaky aa", "flaky", 0),
        ("flaky aa", "aa", "known", 0),
        ("aa", None, "no longer run", 0),
        ("pass", "inconclusive", "no longer run", 3),
        ("pass", "invalid", "no longer run", 3),
        ("invalid", "invalid", None, 0),
    ],
)
def test_results_against_a_baseline(before, after, change, code):
    old, new = (Baseline(results={"other": "pass"} | ({"x": side} if side else {})) for side in (before, after))
    found = baseline.changes(old, new)
    assert [each.change for each in found] == [change] * bool(change) and baseline.exit_code(found, new) == code


@pytest.mark.parametrize(
    ("before", "after", "change", "worse"),
    [
        ("n >= 8193", "n >= 4097", "moved boundary", True),
        ("n >= 8193", "n >= 16385", "moved boundary", False),
        ("n >= 8193", "n % 3 != 0", "moved boundary", True),
        ("none", "n == 1", "new", True),
        ("n <= 263", "none", "fixed", False),
    ],
)
def test_boundaries_against_a_baseline(before, after, change, worse):
    (found,) = baseline.changes(Baseline(boundaries={"x": before}), Baseline(boundaries={"x": after}))
    assert (found.change, found.worse) == (change, worse)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[[targets]]\ntarget = "a"\n[[targets]]\ntraget = "b"',
            r"toml:4: targets\[2\].traget: unknown key. Did you mean 'target'",
        ),
        ('devices = ["h10"]\n[[targets]]\ntarget = "a"', r"toml:1: devices\[1\].*Did you mean 'h100'"),
        ('torch = "nightly"\n[[targets]]\ntarget = "a"', r"Write torch = \['nightly'\]"),
        ('[[targets]]\ntarget = "a"\ntimeout = -1', r"toml:3: targets\[1\].timeout: .*greater than 0"),
        ("[[targets]\n", "not valid TOML.*line 1"),
    ],
)
def test_a_wrong_config_names_the_place_and_the_fix(text, message):
    Path("compilecheck.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        config.load(config.find(None))


def test_our_own_suite_and_baseline_load():
    suite = config.load(ROOT / "pyproject.toml")
    subjects = baseline.load(ROOT / suite.baseline).results
    assert {subject.split()[0] for subject in subjects} == {entry.target for entry in suite.targets}


KEYS = st.sampled_from([*config.Suite.model_fields, *config.Entry.model_fields, "params.n", "tool.compilecheck", "x"])
VALUES = st.sampled_from(
    ["1", "-1.5", "nan", "true", '"a"', "[]", '["cpu"]', "[[1]]", "{}", "[{target = 1}]", "2026-01-01", "{n = []}"]
)
ROWS = st.one_of(
    st.builds("{} = {}".format, KEYS, VALUES), st.sampled_from(["[[targets]]", 'target = "a"']), st.text(max_size=5)
)


@given(rows=st.lists(ROWS, max_size=6))
def test_any_config_loads_or_is_a_usage_error(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "fuzzed.toml"
    path.write_bytes("\n".join(rows).encode(errors="replace"))
    with contextlib.suppress(UsageError):
        assert config.load(path).targets
