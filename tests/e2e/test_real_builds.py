"""`make versions`: real torch builds, which take about 20 GB of downloads and disk."""

import importlib.metadata
import json
import re
from pathlib import Path

import pytest
from package_index import PackageIndex, nightly
from support import CASES

from compilecheck.builds import environments
from compilecheck.builds.index import Index

pytestmark = pytest.mark.long


def transitions(run):
    return [(each["change"], each["before"], each["after"]) for each in run.report["transitions"]]


def named(run):
    """The definitions that hold both ways, for the last transition."""
    found = run.report["transitions"][-1]["definitions"]
    return {each["name"] for each in found if each["both_ways"] and not each["helper"]}


def test_cumprod_blows_up_then_crashes_then_passes(cli):
    run = cli(
        "bisect", "cumprod", "-p", "dim=8193", "--versions", "2.10.0:2.14.0", "--gpu-profile", "h100", "--json", "-"
    )
    assert transitions(run) == [("changed", "2.11.0", "2.12.0"), ("fixed", "2.12.1", "2.13.0")]
    assert named(run) == {"SIMDScheduling.can_fuse", "TritonSymbols.get_block_shape"}


def test_softmax_is_fixed(cli):
    run = cli("bisect", "softmax", "--versions", "2.9.1:2.16.0", "--gpu-profile", "h100", "--json", "-")
    assert transitions(run) == [("fixed", "2.10.0", "2.11.0")]
    assert named(run) == {"_extract_graph_with_inputs_outputs"}


def test_a_bug_between_two_passing_ends(cli):
    run = cli(
        "bisect", CASES / "cpu" / "fold_permuted_patches_heap_abort.py", "--versions", "2.9.1:2.16.0", "--json", "-"
    )
    assert [change for change, _, _ in transitions(run)] == ["broke", "fixed"]


@pytest.mark.parametrize(("follow", "change"), [("time", "got slower"), ("memory", "needs more memory")])
def test_a_cost_that_came_with_a_release(cli, follow, change):
    run = cli(
        "bisect",
        CASES / "programs" / "costlier_from_2_10.py",
        "--versions",
        "2.9.1:2.11.0",
        "--follow",
        follow,
        "--json",
        "-",
    )
    assert (run.code, transitions(run)) == (0, [(change, "2.9.1", "2.10.0")])


def publish(index, release, age):
    """A real release's files, as the nightly of some day."""
    version = nightly(age, "cu130")
    with environments.using(Index(None, True).resolve(release), (), True, print) as python:
        site = next(Path(python).parents[1].glob("lib/*/site-packages"))
        (real,) = importlib.metadata.distributions(name="torch", path=[str(site)])
        files = {
            str(path): site / path for path in real.files if ".dist-info" not in str(path) and ".." not in path.parts
        }
        text = files["torch/version.py"].read_text()
        files["torch/version.py"] = re.sub(r"(?m)^__version__ = .*", f"__version__ = {version!r}", text)
        index.add("cu130", "torch", version, files, [each for each in real.requires if "extra ==" not in each])


def test_three_nights_of_real_wheels(cli, tmp_path, monkeypatch):
    index = PackageIndex(tmp_path / "index")
    monkeypatch.setenv("GITHUB_API_URL", index.url)
    suite = f'torch = ["nightly"]\nindex = "{index.url}"\ndevices = ["h100"]\n[[targets]]\ntarget = "scan_reduce"\n'
    Path("compilecheck.toml").write_text(suite + 'params = { dim = [8192, 8193], reduction = "argmax" }')
    publish(index, "2.13.0", 6)
    codes = [cli("nightly", "--update-baseline").code]
    index.add_torch(nightly(5, "cu130"), "raise ImportError('a broken build')", variant="cu130")
    publish(index, "2.12.1", 3)
    publish(index, "2.12.1", 2)
    codes.append(cli("nightly").code)
    report = json.loads(Path("reports/nightly.json").read_text())
    publish(index, "2.13.0", 0)
    codes.append(cli("nightly").code)
    index.close()
    assert codes == [0, 1, 0]
    assert [f"{each['after']}+cu130" for each in report["transitions"]] == [nightly(3, "cu130")]
    assert [each["name"] for each in report["transitions"][0]["definitions"]] == ["SIMDScheduling.can_fuse"]
    assert (report["boundaries"][0]["passing"], report["boundaries"][0]["failing"]) == (8192, 8193)
