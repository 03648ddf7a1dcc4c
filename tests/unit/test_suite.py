"""A suite's config, and what a run changes against a baseline."""

import contextlib
from pathlib import Path

import made_up
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from compilecheck import UsageError
from compilecheck.protocol.outcomes import Finished
from compilecheck.report.exit_code import exit_code
from compilecheck.suite import baseline, changes, config
from compilecheck.suite.baseline import Baseline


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
        (" ", "aa", "new", 1),
    ],
)
def test_results_against_a_baseline(before, after, change, code):
    old, new = (Baseline(results={"other": "pass"} | ({"x": side} if side else {})) for side in (before, after))
    found = changes.changes(old, new)
    assert [each.change for each in found] == [change] * bool(change)
    assert exit_code("nightly", changes.conclusion(old, new), complete=True) == code


@pytest.mark.parametrize(
    ("before", "after", "change", "worse"),
    [
        ("n >= 8193", "n >= 4097", "moved boundary", True),
        ("n >= 8193", "n >= 16385", "moved boundary", False),
        ("n >= 8193", "n % 3 != 0", "moved boundary", True),
        ("n >= 8k", "n >= 8193", "moved boundary", True),
        ("none", "n == 1", "new", True),
        ("n <= 263", "none", "fixed", False),
    ],
)
def test_boundaries_against_a_baseline(before, after, change, worse):
    (found,) = changes.changes(Baseline(boundaries={"x": before}), Baseline(boundaries={"x": after}))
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


@pytest.mark.parametrize("statuses", [["inconclusive", "fail"], ["fail", "pass"]])
def test_no_entry_hides_the_failure_of_another_at_the_same_point(cli, workers, statuses):
    events = {"inconclusive": [Finished()], "fail": made_up.crashes(), "pass": made_up.PASSES}
    workers(lambda job: events[statuses[0] if job.calls == 1 else statuses[1]])
    Path("a.py").write_text("import torch")
    Path("compilecheck.toml").write_text('[[targets]]\ntarget = "a.py"\ncalls = 1\n[[targets]]\ntarget = "a.py"')
    run = cli("nightly", "--json", "-")
    assert [trial["status"] for trial in run.report["trials"]] == statuses
    assert run.code == 1 and [change["change"] for change in run.report["changes"]] == ["new"]


def test_our_own_suite_and_baseline_load():
    suite = config.load(ROOT / "pyproject.toml")
    subjects = baseline.load(ROOT / suite.baseline).results
    # Of a slice of `ops`, a baseline keeps only the failures that were accepted.
    assert {subject.split()[0] for subject in subjects} | {"ops"} == {entry.target for entry in suite.targets}


KEYS = st.sampled_from(
    [*config.Suite.model_fields, *config.ListedTarget.model_fields, "params.n", "tool.compilecheck", "x"]
)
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


@pytest.mark.parametrize(
    ("before", "after", "lost"),
    [
        (["a [GPU]"], ["a [h100 profile]"], True),
        (["a [GPU]", "b [CPU]"], ["b [CPU]"], True),
        (
            ["a [GPU, torch nightly]", "a [GPU, torch 2.9]"],
            ["a [t4 profile, torch nightly]", "a [GPU, torch 2.9]"],
            True,
        ),
        (["a [torch 2.11.0, NVIDIA H200]"], ["a [torch 2.11.0, h100 profile]"], True),
        (["a [GPU]", "b [GPU]"], ["a [GPU]"], False),
        (["a [h100 profile]"], ["a [GPU]"], False),
        (["a [CPU]", "b [h100 profile]"], ["a [CPU]"], False),
    ],
)
def test_a_result_of_a_real_gpu_has_no_substitute(before, after, lost):
    old, new = (Baseline(results=dict.fromkeys(side, "pass")) for side in (before, after))
    assert changes.conclusion(old, new) == ("unknown" if lost else "nothing")


@pytest.mark.parametrize("earlier_name", ["installed", "2.11.0"])
def test_a_failure_that_came_with_an_upgrade_leads_to_the_two_builds(cli, workers, earlier_name):
    Path("s.py").write_text("import torch\ntorch.compile(torch.sin)(torch.tensor(1.0))\n")
    Path("compilecheck.toml").write_text('[[targets]]\ntarget = "s.py"\n')
    workers(lambda job: made_up.PASSES)
    assert cli("nightly", "--update-baseline").code == 0
    accepted = Path("reports/baseline.json")
    accepted.write_text(baseline.load(accepted).model_copy(update={"torch": {earlier_name: "2.11.0+cu130"}}).text())
    Path("reports/nightly.json").unlink()
    workers(lambda job: made_up.crashes())
    run = cli("nightly")
    assert run.code == 1 and "--versions 2.11.0:2.12.1" in run.text
